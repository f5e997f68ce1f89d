/*
 * Makes cudaGetLastError and cudaPeekAtLastError report a failure that cudart never saw, as they do
 * a real one: on the same thread, in the same copy of cudart, until it is fetched or another
 * follows.
 */
#ifndef CUPATCH_TOOLS_FAIL_LAST_ERROR_H
#define CUPATCH_TOOLS_FAIL_LAST_ERROR_H

#include <cupatch/abi.h>

void last_error_start(void);

/* For the exit of every cudart call that returns an error code. It may change the result. */
void last_error_follow(struct cupatch_call *call, bool injected);

#endif
