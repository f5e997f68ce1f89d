#include "attach/internal.h"

#include "base/lock.h"

static struct ARRAY(const char *) waiting;

void missed_report(void)
{
    global_lock();
    if (layers_first()) {
        ARRAY_EACH (note, &waiting)
            message("%s", *note);
        array_clear(&waiting);
    }
    global_unlock();
}

void missed(const char *subject, const char *cause)
{
    static struct map texts;
    static struct map noted;
    struct buffer text = {0};
    buffer_printf(&text, "%s: %s", *subject ? subject : "the program", cause);
    global_lock();
    const char *note = text.failed ? NULL : map_intern(&texts, text.data);
    if (!map_get(&noted, (uintptr_t)note) && map_put(&noted, (uintptr_t)note, &noted))
        array_push(&waiting, note);
    missed_report();
    global_unlock();
    buffer_free(&text);
}
