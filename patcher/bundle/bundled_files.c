#include "bundle/bundle.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "api/table.h"
#include "base/text.h"
#include "elf/libraries.h"
#include "elf/tables.h"
#include "files/file_io.h"

#define MAX_STEM 128
#define HASH_SUFFIX "-%016" PRIx64

struct bundler {
    struct bundled_files *bundled;
    const char *folder;
    struct lines *warnings;
    struct error *error;
};

bool is_named_for(const char *path, uint64_t hash)
{
    char suffix[32];
    snprintf(suffix, sizeof suffix, HASH_SUFFIX, hash);
    return strstr(path_name(path), suffix) != NULL;
}

/* libcount.so.2 becomes libcount-0123456789abcdef.so, and that keeps its name. */
static struct path stored_name(const char *path, const char *extension, uint64_t hash)
{
    const char *name = path_name(path);
    const char *end = *extension ? strstr(name, extension) : NULL;
    size_t stem = end ? (size_t)(end - name) : strlen(name);
    struct path stored = path_of(name);
    if (!is_named_for(name, hash))
        snprintf(stored.text, sizeof stored.text, "%.*s" HASH_SUFFIX "%s",
                 stem < MAX_STEM ? (int)stem : MAX_STEM, name, hash, extension);
    /* These mean something to dlopen, in a list, and in a pattern. */
    for (char *mark = stored.text; (mark = strpbrk(mark, "$:%"));)
        *mark = '_';
    return stored;
}

/* Lists a file for the bundle. False if it was listed already. */
static bool add_name(struct bundled_files *bundled, const char *name, const char *source)
{
    if (lines_contain(&bundled->files, name))
        return false;
    lines_add(&bundled->files, "%s", name);
    lines_add(&bundled->sources, "%s", source);
    return true;
}

/* What a bundled library is for. */
struct library_use {
    const char *option;
    bool (*serves)(const char *exported);
};

static bool check_library(struct elf_image *image, const char *path, const struct library_use *use,
                          const struct arch *arch, uint64_t *hash, struct error *error)
{
    if (!elf_open(image, path, error)) {
        /* Drop the advice after the semicolon, which is about files to be patched. */
        struct error cause = *error;
        cause.text[strcspn(cause.text, ";")] = '\0';
        return error_set(error, "%s; %s takes an %s shared library", cause.text, use->option,
                         arch ? arch->name : "ELF");
    }
    if (arch && image->arch != arch)
        return error_set(
            error,
            "built for %s, but what is being patched is for %s; %s takes an %s shared library",
            image->arch->name, arch->name, use->option, arch->name);
    if (elf_is_program(image))
        return error_set(error, "a program; %s takes a library built with -shared -fPIC",
                         use->option);
    return elf_check_glibc(image, error)
        && (file_hash(image->fd, 0, image->size, NULL, 0, hash)
            || error_set(error, "cannot read it: %m"));
}

static bool serves_as_hook(const char *exported)
{
    return api_of_name(exported) || strcmp(exported, CUPATCH_ENTRY_POINT) == 0
        || strcmp(exported, "dlsym") == 0;
}

static bool serves_as_cudart(const char *exported)
{
    return api_of_name(exported) == CUPATCH_RUNTIME_API;
}

/* Sets `serves` to whether any of its exports does. */
static bool add_library(struct bundler *bundler, const char *path, const struct library_use *use,
                        struct path *name, bool *serves)
{
    struct elf_image image;
    uint64_t hash = 0;
    bool done = check_library(&image, path, use, bundler->bundled->arch, &hash, bundler->error)
             || blame(path, bundler->error);
    *name = stored_name(path, ".so", hash);
    *serves = true;
    if (done && add_name(bundler->bundled, name->text, path)) {
        struct path stored = path_join(bundler->folder, name->text);
        if (bundler->bundled->carried)
            origin_warn_of_carrying(&image, path, bundler->warnings);
        else
            origin_warn_of_move(&image, path, stored.text, bundler->warnings);
        *serves = false;
        for (struct elf_symbols walk = elf_symbols(&image); !*serves && elf_next_symbol(&walk);)
            *serves = walk.symbol.st_shndx != SHN_UNDEF && use->serves(walk.name);
    }
    elf_close(&image);
    return done;
}

static bool add_hook(struct bundler *bundler, const char *path, struct path *name)
{
    bool serves = false;
    bool done =
        add_library(bundler, path, &(struct library_use){"--hook", serves_as_hook}, name, &serves);
    if (!serves)
        lines_add(bundler->warnings,
                  "%s: it exports no CUDA function and no CUPATCH_HOOK, so no CUDA call will reach "
                  "it; in C++, a shim's functions need extern \"C\"",
                  path);
    return done;
}

static bool add_cudart(struct bundler *bundler, const char *path, struct buffer *stored)
{
    struct path name;
    bool serves = false;
    if (!add_library(bundler, path, &(struct library_use){"--cudart", serves_as_cudart}, &name,
                     &serves))
        return false;
    buffer_printf(stored, BUNDLED_PREFIX "%s", name.text);
    return serves
        || error_set(bundler->error,
                     "%s: it exports no function of cudart's; in C++, they need extern \"C\"",
                     path);
}

static void leave_to_loader(struct bundler *bundler, const char *name, struct buffer *stored)
{
    buffer_puts(stored, name);
    if (*name)
        lines_add(
            bundler->warnings,
            "%s: not in the current folder, so it is not bundled, and the loader must find it "
            "where the program runs; to bundle it, give its path",
            name);
}

static bool add_libraries(struct bundler *bundler, const char *list, struct buffer *stored)
{
    char *copy = strdup(list);
    char *rest = copy;
    bool done = copy || error_set(bundler->error, "out of memory");
    for (char *item = NULL; done && (item = strsep(&rest, ":"));) {
        struct path name;
        item = text_trim(item);
        if (!strchr(item, '/') && access(item, F_OK) != 0)
            leave_to_loader(bundler, item, stored);
        else if ((done = add_hook(bundler, item, &name)))
            buffer_printf(stored, BUNDLED_PREFIX "%s", name.text);
        buffer_puts(stored, rest ? ":" : "");
    }
    free(copy);
    return done;
}

static bool add_file(struct bundler *bundler, const char *path, struct buffer *stored)
{
    uint64_t hash = 0;
    if (!file_hash_path(path, &hash))
        return error_set(bundler->error, "%s: cannot read it: %m", path);
    const char *extension = strrchr(path_name(path), '.');
    struct path name = stored_name(path, extension ? extension : "", hash);
    add_name(bundler->bundled, name.text, path);
    buffer_printf(stored, BUNDLED_PREFIX "%s", name.text);
    return true;
}

/* Hashes a folder's files. A link counts as the file it leads to, since only content is bundled. */
static bool hash_files(const char *top, const struct folder_listing *listing, struct lines *names,
                       uint64_t *hash, struct error *error)
{
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->items[i].name;
        struct path path = path_join(top, name);
        struct stat status;
        uint64_t content = 0;
        if (stat(path.text, &status) != 0 || !S_ISREG(status.st_mode))
            continue;
        if (!file_hash_path(path.text, &content))
            return error_set(error, "%s: cannot read it: %m", path.text);
        *hash = XXH3_64bits_withSeed(name, strlen(name), *hash * 31 + content);
        lines_add(names, "%s", name);
    }
    return true;
}

static void add_folder_files(struct bundler *bundler, const char *top, const struct lines *files,
                             const char *name)
{
    for (const char *file = NULL; (file = lines_next(files, file));) {
        add_name(bundler->bundled, path_join(name, file).text, path_join(top, file).text);
    }
    if (bundler->bundled->carried)
        lines_add(bundler->warnings,
                  "%s: it travels inside the file, so later edits do not count, and a .cu file in "
                  "it can include no header of its own",
                  top);
    else
        lines_add(bundler->warnings,
                  "%s: it travels as a copy, so the program watches %s/%s instead", top,
                  bundler->folder, name);
}

/* Bundles a folder's files. One with none keeps its path, to be watched where the program runs. */
static bool add_folder(struct bundler *bundler, const char *path, struct buffer *stored)
{
    struct path top = path_real(path);
    if (path_lies_in(bundler->folder, top.text))
        return error_set(bundler->error, "%s: it holds the output; name a folder of its own", path);

    struct folder_listing listing = {0};
    struct lines files = {0};
    uint64_t hash = 0;
    bool done = access(path, F_OK) != 0
             || ((path_is_folder(path) || error_set(bundler->error, "%s: not a folder", path))
                 && listing_read(&listing, path, (const char *[]){NULL}, bundler->error)
                 && hash_files(path, &listing, &files, &hash, bundler->error));
    if (done && files.count) {
        struct path name = stored_name(top.text, "", hash);
        add_folder_files(bundler, path, &files, name.text);
        buffer_printf(stored, BUNDLED_PREFIX "%s", name.text);
    } else {
        buffer_puts(stored, path);
    }
    lines_free(&files);
    listing_free(&listing);
    return done;
}

static bool add_setting(struct bundler *bundler, enum setting setting, const char *value)
{
    static bool (*const adders[])(struct bundler *, const char *, struct buffer *) = {
        [VALUE_LIBRARIES] = add_libraries,
        [VALUE_LIBRARY] = add_cudart,
        [VALUE_INPUT_FILE] = add_file,
        [VALUE_INPUT_FOLDER] = add_folder,
    };
    enum value_kind kind = setting_kind(setting, value);
    bool is_bundled = kind < COUNT_OF(adders) && adders[kind];
    struct buffer stored = {0};
    bool done = !is_bundled || adders[kind](bundler, value, &stored)
             || blame(setting_name(setting), bundler->error);
    lines_add(&bundler->bundled->settings, "%s=%s", setting_name(setting),
              is_bundled ? buffer_text(&stored) : value);
    buffer_free(&stored);
    return done;
}

bool bundled_files_collect(struct bundled_files *bundled, const struct lines *hooks,
                           const struct settings *settings, const char *folder,
                           struct lines *warnings, struct error *error)
{
    struct bundler bundler = {bundled, folder, warnings, error};
    for (const char *hook = NULL; (hook = lines_next(hooks, hook));) {
        struct path name;
        if (!add_hook(&bundler, hook, &name))
            return false;
        if (!lines_contain(&bundled->hooks, name.text))
            lines_add(&bundled->hooks, "%s", name.text);
    }
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        if (settings->values[setting] && !add_setting(&bundler, setting, settings->values[setting]))
            return false;
    return bundled->files.count == bundled->sources.count || error_set(error, "out of memory");
}

/* Checks a bundled file against the hash in its name. A bundled folder is meant to be edited. */
static void check_item(const char *folder, const char *name, const char *what,
                       struct lines *problems)
{
    uint64_t hash = 0;
    struct path path = path_join(folder, name);
    if (path_is_folder(path.text))
        return;
    if (!file_hash_path(path.text, &hash))
        lines_add(problems, "it needs the %s %s: cannot open it: %m", what, path.text);
    else if (!is_named_for(path.text, hash))
        lines_add(problems, "the %s %s has changed since it was stored", what, path.text);
}

void bundled_files_check(const char *folder, const struct manifest *manifest,
                         struct lines *problems)
{
    for (size_t i = 0; i < manifest->hook_count; i++)
        check_item(folder, manifest_string(manifest, manifest->hooks[i]), "hook", problems);

    for (size_t i = 0; i < manifest->setting_count; i++) {
        const char *at = manifest_string(manifest, manifest->settings[i]);
        while ((at = strstr(at, BUNDLED_PREFIX))) {
            at += strlen(BUNDLED_PREFIX);
            struct path name = path_of(at);
            name.text[strcspn(name.text, ":")] = '\0';
            check_item(folder, name.text, "input", problems);
        }
    }
}

void bundled_files_free(struct bundled_files *bundled)
{
    lines_free(&bundled->hooks);
    lines_free(&bundled->settings);
    lines_free(&bundled->files);
    lines_free(&bundled->sources);
}
