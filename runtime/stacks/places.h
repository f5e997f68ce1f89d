/* Gives a stack's frames their names and lines, in the process or from a file that it wrote. */
#ifndef CUPATCH_STACKS_PLACES_H
#define CUPATCH_STACKS_PLACES_H

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/json.h"
#include "stacks/stack.h"

/* A place in the source. Equal places are one pointer, which lasts until the process ends. */
struct place {
    const char *file;     /* NULL without debug information */
    const char *function; /* demangled; without a symbol, the object's name and the offset */
    uint32_t line;        /* 0 without a file */
    /* Not in site-packages, a standard library, a system header, a CUDA library or code that a
     * compiler generated. */
    bool is_users;
    bool is_nameless; /* it has no symbol */
};

/* What stands where a stack has no line of the user's. */
extern const struct place no_users_place;

/* The innermost first. A native frame is several places where functions were inlined. */
struct places {
    size_t count;
    const struct place *const *items;
};

/* These remember their answers by the frames' contents, so a file may be closed between calls. They
 * may read objects from disk, and any thread may call them. */
struct places frame_places(const struct stack_frame *frame);

/*
 * The innermost place that is the user's own, or NULL. `stack` may be NULL. One that tells the user
 * little, an offset or a line of "<string>", gives way to a better one further out. It reads no
 * object whose path shows that it is a library.
 */
const struct place *stack_users_place(const struct stack *stack);

/* As messages have it: "train.py:41 in step()", or the function alone. A file below the current
 * folder is named from there. It does not escape the text. */
void place_print(struct buffer *text, const struct place *place);

/* `before` and the user's place in the stack; nothing if there is none. */
void stack_print_place(struct buffer *text, const char *before, const struct stack *stack);

/* Writes "file", "line" and "function" into an open object, as far as they are known. */
void place_print_json(struct json *json, const struct place *place);

/* The rest is for commands. The first two come before any place is asked for. */

/* For --symbols: also looks for objects and debug files in this file, or below this folder. */
bool places_search(const char *path, struct error *error);

/* Names a trace, a recording or a folder of them. An object with no build id is not used if it has
 * been written since. */
void places_come_from(const char *path);

/* Says on stderr which of the objects that were asked about gave no names, and why. */
void places_warn(void);

#endif
