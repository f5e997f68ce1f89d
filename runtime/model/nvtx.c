#include "model/nvtx_internal.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

#define CALLBACKS_TABLE 1

/* The kind of a payload that is a list of the extension's. */
#define EXTENDED_PAYLOAD 0xdfbd0009U

enum nvtx_module {
    MODULE_CORE = 1,
    MODULE_DRIVER = 2,
    MODULE_CUDART = 4,
    MODULE_DOMAINS = 5,
};

enum message_kind {
    MESSAGE_NARROW = 1,
    MESSAGE_WIDE,
    MESSAGE_REGISTERED,
};

struct attributes {
    uint16_t version;
    uint16_t size;
    char category_and_color[12];
    uint32_t payload_kind;
    int32_t payload_count;
    const void *payload;
    int32_t message_kind;
    const void *message;
};

struct callbacks_table {
    size_t size;
    int (*get_slots)(enum nvtx_module module, cupatch_code ***slots, unsigned *count);
};

const char *nvtx_lasting(const char *text)
{
    static struct map texts;
    int kept = errno;
    global_lock();
    text = map_intern(&texts, text ? text : "");
    global_unlock();
    errno = kept;
    return text;
}

/* As UTF-8, whatever the locale. */
static struct nvtx_text narrowed(const wchar_t *wide)
{
    struct nvtx_text narrow;
    char *at = narrow.text;
    for (; wide && *wide && at < narrow.text + ANNOTATION_TEXT_LIMIT; wide++)
        at = write_utf8(at, (uint32_t)*wide);
    *at = '\0';
    return narrow;
}

uint64_t nvtx_add(enum annotation_kind kind, const char *domain, const char *text, uint64_t id)
{
    static _Atomic uint64_t ranges;
    int kept = errno;
    id = kind == ANNOTATION_START ? ++ranges : id;
    RAISE(annotated, &(struct annotation){kind, domain, text ? text : "", id});
    errno = kept;
    return id;
}

static uint64_t add_wide(enum annotation_kind kind, const char *domain, const wchar_t *text)
{
    return nvtx_add(kind, domain, narrowed(text).text, 0);
}

static uint64_t add_described(enum annotation_kind kind, const char *domain,
                              const struct attributes *it)
{
    int32_t form = it && it->size >= sizeof *it ? it->message_kind : 0;
    if (form == MESSAGE_WIDE)
        return add_wide(kind, domain, it->message);
    if (form == 0 && it && it->size >= sizeof *it && it->payload_kind == EXTENDED_PAYLOAD
        && it->payload_count > 0) {
        struct nvtx_text room;
        return nvtx_add(kind, domain,
                        nvtx_payload_name(domain, it->payload, (size_t)it->payload_count, &room),
                        0);
    }
    bool is_text = form == MESSAGE_NARROW || form == MESSAGE_REGISTERED;
    return nvtx_add(kind, domain, is_text ? it->message : NULL, 0);
}

/* An event comes with a text, a wide text or attributes, and the last also within a domain. */
#define DEFINE_FORMS(name, kind, type, result)                                                     \
    static type name##_narrow(const char *text)                                                    \
    {                                                                                              \
        return result(nvtx_add(kind, NULL, text, 0));                                              \
    }                                                                                              \
    static type name##_wide(const wchar_t *text)                                                   \
    {                                                                                              \
        return result(add_wide(kind, NULL, text));                                                 \
    }                                                                                              \
    static type name##_in(const char *domain, const struct attributes *attributes)                 \
    {                                                                                              \
        return result(add_described(kind, domain, attributes));                                    \
    }                                                                                              \
    static type name##_described(const struct attributes *attributes)                              \
    {                                                                                              \
        return name##_in(NULL, attributes);                                                        \
    }

static int untracked(uint64_t id)
{
    (void)id;
    return NVTX_NO_TRACKING;
}

DEFINE_FORMS(mark, ANNOTATION_MARK, int, untracked)
DEFINE_FORMS(push, ANNOTATION_PUSH, int, untracked)
DEFINE_FORMS(start, ANNOTATION_START, uint64_t, (uint64_t))

static int pop_in(const char *domain)
{
    return untracked(nvtx_add(ANNOTATION_POP, domain, NULL, 0));
}

static int pop(void)
{
    return pop_in(NULL);
}

static void end_in(const char *domain, uint64_t id)
{
    nvtx_add(ANNOTATION_END, domain, NULL, id);
}

static void end(uint64_t id)
{
    end_in(NULL, id);
}

static void name_thread(uint32_t thread, const char *name)
{
    if (name && thread == (uint32_t)syscall(SYS_gettid))
        nvtx_add(ANNOTATION_THREAD_NAME, NULL, name, 0);
}

static void name_thread_wide(uint32_t thread, const wchar_t *name)
{
    name_thread(thread, narrowed(name).text);
}

static void name_stream(void *stream, const char *name)
{
    nvtx_add(ANNOTATION_STREAM_NAME, NULL, name, (uintptr_t)stream);
}

static void name_stream_wide(void *stream, const wchar_t *name)
{
    name_stream(stream, narrowed(name).text);
}

static const char *lasting_wide(const wchar_t *text)
{
    return nvtx_lasting(narrowed(text).text);
}

static const char *register_narrow(const char *domain, const char *text)
{
    (void)domain;
    return nvtx_lasting(text);
}

static const char *register_wide(const char *domain, const wchar_t *text)
{
    (void)domain;
    return lasting_wide(text);
}

/* NVTX makes the functions that have no row do nothing. */
static const struct callback {
    enum nvtx_module module;
    unsigned slot;
    void *code;
} callbacks[] = {
    {MODULE_CORE, 1, mark_described},
    {MODULE_CORE, 2, mark_narrow},
    {MODULE_CORE, 3, mark_wide},
    {MODULE_CORE, 4, start_described},
    {MODULE_CORE, 5, start_narrow},
    {MODULE_CORE, 6, start_wide},
    {MODULE_CORE, 7, end},
    {MODULE_CORE, 8, push_described},
    {MODULE_CORE, 9, push_narrow},
    {MODULE_CORE, 10, push_wide},
    {MODULE_CORE, 11, pop},
    {MODULE_CORE, 14, name_thread},
    {MODULE_CORE, 15, name_thread_wide},
    {MODULE_DRIVER, 5, name_stream},
    {MODULE_DRIVER, 6, name_stream_wide},
    {MODULE_CUDART, 3, name_stream},
    {MODULE_CUDART, 4, name_stream_wide},
    {MODULE_DOMAINS, 1, mark_in},
    {MODULE_DOMAINS, 2, start_in},
    {MODULE_DOMAINS, 3, end_in},
    {MODULE_DOMAINS, 4, push_in},
    {MODULE_DOMAINS, 5, pop_in},
    {MODULE_DOMAINS, 10, register_narrow},
    {MODULE_DOMAINS, 11, register_wide},
    {MODULE_DOMAINS, 12, nvtx_lasting},
    {MODULE_DOMAINS, 13, lasting_wide},
};

static atomic_bool started;

void nvtx_start(void)
{
    started = true;
}

bool nvtx_has_started(void)
{
    return started;
}

/* NVTX looks this name up in the library that getenv gave, once for each of its copies. */
__attribute__((visibility("default"))) int
InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id))
{
    const struct callbacks_table *table = started ? get_table(CALLBACKS_TABLE) : NULL;
    if (!table || table->size < sizeof *table)
        return 0;
    for (const struct callback *it = callbacks; it < callbacks + COUNT_OF(callbacks); it++) {
        cupatch_code **slots = NULL;
        unsigned count = 0;
        if (table->get_slots(it->module, &slots, &count) && it->slot < count && slots[it->slot])
            *slots[it->slot] = (cupatch_code)it->code;
    }
    return 1;
}

/* The loader knows the hooks library by this name, wherever its file lies. */
char *nvtx_getenv(const char *name)
{
    static char own_name[] = "libcupatch.so.1";
    char *value = getenv(name);
    return !value && started && strcmp(name, "NVTX_INJECTION64_PATH") == 0 ? own_name : value;
}
