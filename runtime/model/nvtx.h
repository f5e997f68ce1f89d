/*
 * Tells the tools of the program's NVTX ranges, marks and names. Each copy of NVTX asks getenv for
 * a tool's library when it is first used. Where no tool has answered, the hooks library names
 * itself, so the environment, which children inherit, stays as it is.
 */
#ifndef CUPATCH_MODEL_NVTX_H
#define CUPATCH_MODEL_NVTX_H

#include <stdint.h>

/* Tools keep no more of a text. */
#define ANNOTATION_TEXT_LIMIT 1024

enum annotation_kind {
    ANNOTATION_MARK,
    ANNOTATION_PUSH,
    ANNOTATION_POP,
    ANNOTATION_START,
    ANNOTATION_END,
    ANNOTATION_STREAM_NAME,
    ANNOTATION_THREAD_NAME, /* of the calling thread */
};

struct annotation {
    enum annotation_kind kind;
    const char *domain; /* NULL for the default one. Equal names are one pointer, which lasts. */
    const char *text;   /* may be empty */
    uint64_t id;        /* of a start and its end; or the stream */
};

/* For a tool that takes annotations, as it starts. */
void nvtx_start(void);

/* Stands in for getenv in the program's imports. */
char *nvtx_getenv(const char *name);

#endif
