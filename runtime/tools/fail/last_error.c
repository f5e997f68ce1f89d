#include "tools/fail/last_error.h"

#include <pthread.h>
#include <stdlib.h>

#include "api/meaning.h"
#include "base/lock.h"
#include "base/map.h"
#include "generated/driver.h"

/* A thread's word holds the injected error, and this once a later call has failed by itself. */
#define OVERTAKEN ((uintptr_t)1 << 32)

static struct map keys; /* a pthread_key_t for each copy of cudart that has had a failure */

static const pthread_key_t *new_key(const void *library)
{
    global_lock();
    pthread_key_t *key = map_get(&keys, (uintptr_t)library);
    if (!key) {
        key = malloc(sizeof *key);
        if (!key || pthread_key_create(key, NULL) != 0
            || !map_put(&keys, (uintptr_t)library, key)) {
            free(key);
            key = NULL;
        }
    }
    global_unlock();
    return key;
}

/* "Not ready" is an answer, which cudart does not keep. It has the driver's number. */
void last_error_follow(struct cupatch_call *call, bool injected)
{
    const pthread_key_t *key = map_get(&keys, (uintptr_t)call->library);
    if (!key && injected)
        key = new_key(call->library);
    uintptr_t pending = key ? (uintptr_t)pthread_getspecific(*key) : 0;
    if (!key || (!pending && !injected))
        return;

    bool fetches = meaning_of(call->function) == MEANING_TAKES_LAST_ERROR;
    if (fetches || meaning_of(call->function) == MEANING_PEEKS_AT_LAST_ERROR) {
        if (!injected && !(pending & OVERTAKEN && call->result != 0))
            call->result = (uint32_t)pending;
        pending = fetches && !injected ? 0 : pending;
    } else if (call->result != 0 && call->result != CUDA_ERROR_NOT_READY) {
        pending = injected ? call->result : pending | OVERTAKEN;
    }
    pthread_setspecific(*key, (void *)pending);
}
