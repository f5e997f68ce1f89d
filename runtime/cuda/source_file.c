#include "cuda/source_file.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"

#define BLANKS " \t"
#define OPTIONS_WORD "cupatch"

/* Without a mark, every other byte of such a file's first characters is zero. */
static bool is_utf16(const struct buffer *content)
{
    const char *bytes = buffer_text(content);
    return text_starts_with(bytes, "\xff\xfe") || text_starts_with(bytes, "\xfe\xff")
        || (content->size >= 4 && !bytes[0] == !bytes[2] && !bytes[1] == !bytes[3]
            && !bytes[0] != !bytes[1]);
}

static bool has_only_returns(const struct buffer *content)
{
    const char *text = buffer_text(content);
    return strchr(text, '\r') && strcspn(text, "\n") == content->size;
}

bool source_file_decode(struct buffer *content, struct error *error)
{
    size_t mark = strlen(BYTE_ORDER_MARK);
    if (text_starts_with(buffer_text(content), BYTE_ORDER_MARK)) {
        memmove(content->data, content->data + mark, content->size - mark);
        buffer_truncate(content, content->size - mark);
    }
    for (char *at = has_only_returns(content) ? content->data : NULL;
         at && (at = strchr(at, '\r'));)
        *at = '\n';
    return !is_utf16(content) || error_set(error, "it is saved as UTF-16; save it as UTF-8");
}

bool source_file_read(struct buffer *content, const char *path, struct error *error)
{
    return (read_file(content, path) || error_set(error, "%m"))
        && source_file_decode(content, error);
}

const char *source_next_include(const char *text, size_t *length)
{
    while ((text = strchr(text, '#'))) {
        text += 1 + strspn(text + 1, BLANKS);
        if (!text_starts_with(text, "include"))
            continue;
        text += strlen("include");
        text += strspn(text, BLANKS);
        if (*text == '"' || *text == '<') {
            *length = strcspn(text + 1, *text == '"' ? "\"\n" : ">\n");
            return text + 1;
        }
    }
    return NULL;
}

const char *source_next_options(const char *text, size_t *length)
{
    for (; *(text += strspn(text, BLANKS "\r\n")); text += strcspn(text, "\n")) {
        bool is_block = text_starts_with(text, "/*");
        if (!is_block && !text_starts_with(text, "//"))
            continue;
        const char *at = text + strspn(text, "/*!");
        at += strspn(at, BLANKS);
        if (strncasecmp(at, OPTIONS_WORD, strlen(OPTIONS_WORD)) != 0)
            continue;
        at += strlen(OPTIONS_WORD);
        at += strspn(at, BLANKS);
        if (*at++ != ':')
            continue;
        *length = strcspn(at, "\r\n");
        const char *end = is_block ? memmem(at, *length, "*/", 2) : NULL;
        *length = end ? (size_t)(end - at) : *length;
        return at;
    }
    return NULL;
}

/* The real path of a plain file, for the caller to free, or NULL. */
static char *find_in(const char *folder, size_t folder_length, const char *name)
{
    struct buffer path = {0};
    struct stat status;
    if (*name != '/')
        buffer_printf(&path, "%.*s/", (int)folder_length, folder);
    buffer_puts(&path, name);
    bool found = stat(buffer_text(&path), &status) == 0 && S_ISREG(status.st_mode);
    char *real = found ? realpath(path.data, NULL) : NULL;
    buffer_free(&path);
    return real;
}

static const char *include_folder(const char *const *option)
{
    static const char *const forms[] = {"-I", "--include-path"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const char *rest = text_starts_with(*option, forms[i]) ? *option + strlen(forms[i]) : NULL;
        if (rest)
            return *rest ? rest + (*rest == '=') : option[1];
    }
    return NULL;
}

/* Looks as NVRTC does. `includer` is NULL for a name in angle brackets. */
static char *find_header(const struct compiler_job *job, const char *includer, const char *name)
{
    for (const char *const *given = job->header_names; given && *given; given++) {
        if (strcmp(*given, name) == 0)
            return NULL;
    }
    const char *slash = includer ? strrchr(includer, '/') : NULL;
    char *path = slash    ? find_in(includer, (size_t)(slash - includer), name)
               : includer ? find_in(".", 1, name)
                          : NULL;
    for (const char *const *option = job->options; !path && option && *option; option++) {
        const char *folder = include_folder(option);
        path = folder ? find_in(folder, strlen(folder), name) : NULL;
    }
    return path;
}

/* Takes `path` over. */
static void add_path(struct source_tree *tree, char *path)
{
    bool known = false;
    ARRAY_EACH (other, &tree->paths)
        known |= strcmp(*other, path) == 0;
    if (known || !array_push(&tree->paths, path))
        free(path);
}

/* NVRTC finds a header that it is given by the name in the #include alone, and that name may stand
 * for another file in another folder. So each becomes a path. */
static bool add_text(struct source_tree *tree, const struct compiler_job *job, const char *text)
{
    const char *includer = tree->paths.items[tree->texts.count];
    struct buffer out = {0};
    size_t length = 0;
    for (const char *at = text; (at = source_next_include(at, &length)); at += length) {
        char *name = at[length] > ' ' ? strndup(at, length) : NULL;
        char *path = name ? find_header(job, at[-1] == '"' ? includer : NULL, name) : NULL;
        if (path) {
            buffer_append(&out, text, (size_t)(at - 1 - text));
            buffer_printf(&out, "\"%s\"", path);
            text = at + length + 1;
            add_path(tree, path);
        }
        free(name);
    }
    buffer_printf(&out, "%s\n", text);
    bool added = !out.failed && array_push(&tree->texts, out.data);
    if (!added)
        buffer_free(&out);
    return added;
}

static bool add_header(struct source_tree *tree, const struct compiler_job *job,
                       struct error *error)
{
    const char *path = tree->paths.items[tree->texts.count];
    struct buffer text = {0};
    bool done = read_file(&text, path) || error_set(error, "%m");
    tree->mended |=
        text_starts_with(buffer_text(&text), BYTE_ORDER_MARK) || has_only_returns(&text);
    done = done && source_file_decode(&text, error)
        && (add_text(tree, job, buffer_text(&text)) || error_set(error, "out of memory"));
    if (!done)
        error_prefix(error, path);
    buffer_free(&text);
    return done;
}

bool source_tree_read(struct source_tree *tree, const struct compiler_job *job, struct error *error)
{
    char *name = strdup(job->name);
    if (name)
        add_path(tree, name);
    bool done = (tree->paths.count > 0 && add_text(tree, job, job->source))
             || error_set(error, "out of memory");
    while (done && tree->texts.count < tree->paths.count)
        done = add_header(tree, job, error);
    return done;
}

void source_tree_free(struct source_tree *tree)
{
    ARRAY_EACH (path, &tree->paths)
        free(*path);
    ARRAY_EACH (text, &tree->texts)
        free(*text);
    array_free(&tree->paths);
    array_free(&tree->texts);
}
