/*
 * Puts the program's NVTX ranges and marks in the trace. Each copy of NVTX asks getenv for a tool's
 * library when it is first used. Where no tool has answered, the hooks library names itself, so the
 * environment, which children inherit, stays as it is.
 */
#ifndef CUPATCH_TOOLS_TRACE_NVTX_H
#define CUPATCH_TOOLS_TRACE_NVTX_H

/* Once the trace can take ranges. */
void nvtx_start(void);

/* Stands in for getenv in the program's imports. */
char *nvtx_getenv(const char *name);

#endif
