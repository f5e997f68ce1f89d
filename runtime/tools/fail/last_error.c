#include "tools/fail/last_error.h"

#include "api/meaning.h"
#include "base/map.h"
#include "base/per_thread.h"
#include "generated/driver.h"

/* A thread's word holds the injected error, and this once a later call has failed by itself. */
#define OVERTAKEN ((uintptr_t)1 << 32)

static struct per_thread threads;

/* A map by copy of cudart, once this thread has had a failure. */
static _Thread_local void *own_words;

void last_error_start(void)
{
    per_thread_init(&threads, sizeof(struct map));
}

/* "Not ready" is an answer, which cudart does not keep. It has the driver's number. */
void last_error_follow(struct cupatch_call *call, bool injected)
{
    if (!own_words && injected && per_thread_claim(&threads, &own_words))
        map_free(own_words); /* an earlier thread's */
    struct map *words = own_words;
    uintptr_t pending = words ? (uintptr_t)map_get(words, (uintptr_t)call->library) : 0;
    if (!words || (!pending && !injected))
        return;

    bool fetches = meaning_of(call->function) == MEANING_TAKES_LAST_ERROR;
    if (fetches || meaning_of(call->function) == MEANING_PEEKS_AT_LAST_ERROR) {
        if (!injected && !(pending & OVERTAKEN && call->result != 0))
            call->result = (uint32_t)pending;
        pending = fetches && !injected ? 0 : pending;
    } else if (call->result != 0 && call->result != CUDA_ERROR_NOT_READY) {
        pending = injected ? call->result : pending | OVERTAKEN;
    }
    map_put(words, (uintptr_t)call->library, (void *)pending);
}
