/*
 * The demangler takes 72 bytes of stack for each character of a name, and then recurses. So the
 * linker leads the hooks library's calls of it here.
 */
#include <stddef.h>

#include "arch/machine.h"

char *__real___cxa_demangle(const char *name, char *text, size_t *size, int *status); /* NOLINT */

struct demangling {
    const char *name;
    char *text;
    size_t *size;
    int *status;
};

static void run_demangler(void *context)
{
    struct demangling *it = context;
    it->text = __real___cxa_demangle(it->name, it->text, it->size, it->status);
}

char *__wrap___cxa_demangle(const char *name, char *text, size_t *size, int *status) /* NOLINT */
{
    struct demangling demangling = {name, text, size, status};
    on_large_stack(run_demangler, &demangling);
    return demangling.text;
}
