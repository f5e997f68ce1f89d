#include "base/demangle.h"

#include <stdlib.h>

#include "base/text.h"

/* Linked from libsupc++, where it is plain C. Loading libstdc++ for it could stand in the way of a
 * newer one that the program opens later. */
char *__cxa_demangle(const char *name, char *text, size_t *size, int *status); /* NOLINT */

void demangle(struct buffer *out, const char *name)
{
    /* Anything else would be read as a type: a kernel called "f" is not "float". */
    char *text = text_starts_with(name, "_Z") ? __cxa_demangle(name, NULL, NULL, NULL) : NULL;
    buffer_puts(out, text ? text : name);
    free(text);
}

void describe_kernel(struct buffer *out, const char *mangled)
{
    struct buffer name = {0};
    demangle(&name, mangled);
    text_escape(out, buffer_text(&name));
    buffer_free(&name);
}
