/* The readers of what people type: settings, their names, source files and options files. */
#include <string.h>

#include "cuda/source_file.h"
#include "format/saved_source/saved_source.h"
#include "fuzz.h"
#include "settings/settings.h"

static void read_setting(const char *text)
{
    enum setting setting = 0;
    const char *value = NULL;
    struct error error;
    require(!setting_guess(text, &setting) || setting < SETTING_COUNT);
    require(strstr(text, setting_clean(text)) != NULL);
    if (setting_parse(text, &setting, &value, &error) && setting_check(setting, value, &error))
        setting_check_matches(setting, value, &error);
}

static void scan(const char *text, const char *(*next)(const char *, size_t *))
{
    for (size_t length = 0; (text = next(text, &length)); text += length)
        require(strnlen(text, length) == length && !memchr(text, '\n', length));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct buffer text = {0};
    struct recipe recipe = {0};
    struct error error;
    buffer_append(&text, bytes, size);
    /* Values are kept for good, and a filter's check is slow. */
    if (size < 64)
        read_setting(buffer_text(&text));
    if (source_file_decode(&text, &error)) {
        scan(buffer_text(&text), source_next_include);
        scan(buffer_text(&text), source_next_options);
        recipe_parse(&recipe, buffer_text(&text), &error);
    }
    recipe_free(&recipe);
    buffer_free(&text);
    return 0;
}
