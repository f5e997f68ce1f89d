#include "attach/internal.h"

#include <errno.h>
#include <string.h>

#define PER_THREAD_STREAM_FLAG 2

/* Whether two symbols differ at most in their suffixes, such as _v2. */
static bool have_one_name(const char *one, const char *other)
{
    size_t length = api_name_length(one);
    return api_name_length(other) == length && strncmp(one, other, length) == 0;
}

bool resolver_is_named(const char *symbol)
{
    return have_one_name(symbol, "cuGetProcAddress");
}

struct resolver_ask resolver_ask_of(const struct frame *frame)
{
    return (struct resolver_ask){
        .name = (const char *)frame->integers[0],
        .answer = (void **)frame->integers[1],
        .version = (int)frame->integers[2],
        .flags = frame->integers[3],
        .status = (int *)frame->integers[4],
    };
}

int resolver_call(const struct binding *resolver, const struct resolver_ask *ask,
                  struct resolution *resolution)
{
    resolver_function real = (resolver_function)resolver->original;
    const char *name = ask->name;
    void **answer = ask->answer;
    int result = real(name, answer, ask->version, ask->flags, ask->status);
    *resolution = (struct resolution){.library = resolver->library, .name = name};
    if (result != 0 || !name || !answer || !*answer || machine_is_thunk(*answer))
        return result;

    int kept = errno;
    int newest = api_newest_version();
    void *older = NULL;
    resolution->answer = answer;
    resolution->expected = api_find_resolved(name, ask->version < newest ? ask->version : newest,
                                             ask->flags & PER_THREAD_STREAM_FLAG);
    resolution->certain = ask->version <= newest
                       || (real(name, &older, newest, ask->flags, NULL) == 0 && older == *answer);
    errno = kept;
    return 0;
}

static const char *exported_as(const struct dso *driver, const char *name, const void *wanted)
{
    void *address = NULL;
    const char *symbol = NULL;
    for (size_t cursor = 0; (symbol = dso_next_export(driver, &cursor, &address));) {
        if (address == wanted && have_one_name(symbol, name))
            break;
    }
    return symbol;
}

/* The driver's export at that address is better evidence than a table. */
const char *resolver_identify(const struct resolution *resolution, const struct dso *driver)
{
    const void *address = *resolution->answer;
    const char *expected = resolution->expected ? resolution->expected->symbol : NULL;
    if (driver && expected && dso_find(driver, expected, NULL) == address)
        return expected;
    const char *exported = driver ? exported_as(driver, resolution->name, address) : NULL;
    return exported || !resolution->certain ? exported : expected;
}
