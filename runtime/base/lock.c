#include "base/lock.h"

#include <pthread.h>

/* A recursive pthread mutex knows its owner by thread id, which fork changes. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned depth;

void global_lock(void)
{
    if (depth++ == 0)
        pthread_mutex_lock(&mutex);
}

void global_unlock(void)
{
    if (--depth == 0)
        pthread_mutex_unlock(&mutex);
}

void global_lock_guard_fork(void)
{
    pthread_atfork(global_lock, global_unlock, global_unlock);
}
