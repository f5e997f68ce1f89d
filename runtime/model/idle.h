/* Whether all of a context's work has ended. A wait for the context has no limit, and a program may
 * exit while a kernel that never ends is running, so the driver is asked again and again. */
#ifndef CUPATCH_MODEL_IDLE_H
#define CUPATCH_MODEL_IDLE_H

#include "model/objects.h"

enum idleness {
    IDLE,
    PERHAPS_IDLE, /* some work cannot be asked about */
    BUSY,
};

#define LAST_PATIENCE_NS UINT64_C(2000000000) /* before a context or the process ends */

/* Waits that long at most for the work of all the streams of the current context. */
enum idleness idle_wait(void *context, uint64_t patience_ns);

/* A driver before 12.5 cannot be asked about a whole context, so each stream's end matters. The
 * caller keeps this apart from its waits. */
bool idle_needs_streams(void);
void idle_stream_ending(struct stream *stream);

#endif
