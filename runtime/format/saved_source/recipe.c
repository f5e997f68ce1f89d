#include "format/saved_source/saved_source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define FORMAT "cupatch sources 1"

static const char *const keys[RECIPE_KEY_COUNT] = {
    [RECIPE_FILE] = "file",
    [RECIPE_HASH] = "hash",
    [RECIPE_NAME] = "name",
    [RECIPE_OPTION] = "option",
    [RECIPE_EXPRESSION] = "expression",
};

/* Escapes the `special` characters as a C string would. */
static void escape(struct buffer *out, const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text))
            buffer_putc(out, '\\');
        buffer_putc(out, (char)(*text == '\n' ? 'n' : *text));
    }
}

static void unescape(char *text)
{
    char *to = text;
    for (; *text; text++) {
        bool escaped = *text == '\\' && text[1];
        text += escaped;
        *to++ = (char)(escaped && *text == 'n' ? '\n' : *text);
    }
    *to = '\0';
}

void recipe_begin(struct buffer *text)
{
    buffer_puts(text, FORMAT "\n");
}

void recipe_add(struct buffer *text, enum recipe_key key, const char *value)
{
    buffer_printf(text, "%s ", keys[key]);
    escape(text, value, "\\\n");
    buffer_putc(text, '\n');
}

void recipe_add_file(struct buffer *text, const char *file, uint64_t hash, const char *name)
{
    char digits[sizeof hash * 2 + 1];
    snprintf(digits, sizeof digits, "%016" PRIx64, hash);
    recipe_add(text, RECIPE_FILE, file);
    recipe_add(text, RECIPE_HASH, digits);
    recipe_add(text, RECIPE_NAME, name);
}

/* A key of a later release is passed over. */
static void take_line(struct recipe *recipe, char *line)
{
    line += strspn(line, " \t");
    const char *word = strsep(&line, " \t");
    for (enum recipe_key key = 0; line && key < RECIPE_KEY_COUNT; key++) {
        if (strcmp(word, keys[key]) == 0) {
            line = text_trim(line);
            unescape(line);
            array_push(&recipe->lists[key], line);
        }
    }
}

bool recipe_parse(struct recipe *recipe, const char *text, struct error *error)
{
    buffer_puts(&recipe->text, text);
    char *rest = recipe->text.data;
    if (!rest || !text_is_word(strsep(&rest, "\n"), FORMAT)) {
        recipe_free(recipe);
        return error_set(error, "it does not start with \"" FORMAT "\"; delete it");
    }
    for (char *line = NULL; (line = strsep(&rest, "\n"));)
        take_line(recipe, line);

    size_t files = recipe->lists[RECIPE_FILE].count;
    bool whole = files > 0 && recipe->lists[RECIPE_HASH].count == files
              && recipe->lists[RECIPE_NAME].count == files;
    for (enum recipe_key key = 0; key < RECIPE_KEY_COUNT; key++)
        whole &= array_push(&recipe->lists[key], NULL);
    if (!whole)
        recipe_free(recipe);
    return whole || error_set(error, "its lines for the files are incomplete; delete it");
}

const char *const *recipe_list(const struct recipe *recipe, enum recipe_key key)
{
    static const char *const none[] = {NULL};
    return recipe->lists[key].count > 0 ? recipe->lists[key].items : none;
}

uint64_t recipe_hash(const struct recipe *recipe, size_t file)
{
    return strtoull(recipe_list(recipe, RECIPE_HASH)[file], NULL, 16);
}

void recipe_free(struct recipe *recipe)
{
    buffer_free(&recipe->text);
    for (enum recipe_key key = 0; key < RECIPE_KEY_COUNT; key++)
        array_free(&recipe->lists[key]);
}

/* A #line directive does it. Renaming the program would change where its #include lines look. */
void recipe_place_text(struct buffer *out, const char *folder, const char *file, const char *text,
                       size_t from)
{
    size_t line = 1;
    for (size_t i = 0; i < from; i++)
        line += text[i] == '\n';
    buffer_append(out, text, from);
    text += from;
    buffer_printf(out, "#line %zu \"", line);
    escape(out, folder, "\\\n\"");
    buffer_putc(out, '/');
    escape(out, file, "\\\n\"");
    buffer_puts(out, "\"\n");
    buffer_puts(out,
                text + (text_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0));
}
