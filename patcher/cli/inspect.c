#include "cli/internal.h"
#include "files/paths.h"
#include "rewrite/plan.h"

#define NAMES_IN_A_LINE 8

static void json_lines(struct json *json, const char *key, const struct lines *first,
                       const struct lines *second)
{
    json_open_array(json, key);
    for (const char *line = NULL; (line = lines_next(first, line));)
        json_string(json, NULL, line);
    for (const char *line = NULL; second && (line = lines_next(second, line));)
        json_string(json, NULL, line);
    json_close_array(json);
}

static void json_cudart(struct json *json, const struct file_inspection *inspection)
{
    const struct cudart_search *cudart = &inspection->usage.cudart;
    bool is_shared = inspection->usage.shared_cudart.count;
    json_open_object(json, "cudart");
    json_string(json, "linkage", cudart->versions.count ? "static" : is_shared ? "shared" : "none");
    json_uint(json, "version",
              cudart->versions.count ? cudart->versions.items[0] : inspection->shared_version);
    json_uint(json, "redirected", inspection->redirected);

    json_open_array(json, "entry_points");
    for (size_t i = 0; i < cudart->entries.count; i++) {
        json_open_object(json, NULL);
        json_string(json, "name", cudart->entries.items[i].name);
        json_uint(json, "address", cudart->entries.items[i].address);
        if (cudart->versions.count > 1)
            json_uint(json, "version", cudart->versions.items[cudart->entries.items[i].copy]);
        json_close_object(json);
    }
    json_close_array(json);
    json_close_object(json);
}

static void json_libraries(struct json *json, const struct file_inspection *inspection)
{
    json_open_array(json, "libraries_with_cudart");
    for (size_t i = 0; i < inspection->libraries.count; i++) {
        const struct needed_library *library = &inspection->libraries.items[i];
        if (!library->has_own_cudart)
            continue;
        json_open_object(json, NULL);
        json_string(json, "name", library->name);
        json_string(json, "path", library->path);
        json_uint(json, "version", library->version);
        json_bool(json, "patched", library->patched);
        json_close_object(json);
    }
    json_close_array(json);
}

static void json_stored(struct json *json, const char *key, const struct manifest *manifest,
                        const uint32_t *strings, size_t count)
{
    json_open_array(json, key);
    for (size_t i = 0; i < count; i++)
        json_string(json, NULL, manifest_string(manifest, strings[i]));
    json_close_array(json);
}

static void write_json(struct buffer *out, const struct file_inspection *inspection,
                       bool all_kernels)
{
    const struct manifest *manifest = &inspection->manifest;
    struct json json = {.out = out};
    json_open_object(&json, NULL);
    json_bool(&json, "patched", inspection->patched);
    json_string(&json, "machine", inspection->image.arch->uname);
    json_cudart(&json, inspection);
    json_lines(&json, "imports", &inspection->usage.lookups, &inspection->usage.imports);
    json_libraries(&json, inspection);
    json_lines(&json, "libraries_not_found", &inspection->missing, NULL);
    json_stored(&json, "hooks", manifest, manifest->hooks, manifest->hook_count);
    json_stored(&json, "settings", manifest, manifest->settings, manifest->setting_count);
    json_string(&json, "runtime_dir", manifest->runtime_dir);
    json_bool(&json, "standalone", manifest->loader != 0);
    device_images_json(&json, &inspection->image, all_kernels);
    json_lines(&json, "warnings", &inspection->warnings, NULL);
    json_close_object(&json);
}

static void print_row(struct buffer *out, const char *label, const char *text)
{
    if (*text)
        print_line(out, "  %-12s %s", label, text);
}

/* Prints the row, and empties the text for the next. */
static void put_row(struct buffer *out, const char *label, struct buffer *text)
{
    print_row(out, label, buffer_text(text));
    buffer_truncate(text, 0);
}

static void write_cudarts(struct buffer *out, const struct file_inspection *inspection,
                          struct buffer *text)
{
    const struct cuda_usage *usage = &inspection->usage;
    if (usage->cudart.versions.count) {
        describe_cudarts(text, usage);
        buffer_printf(text, "; %zu entry point%s %sredirected", inspection->redirected,
                      plural(inspection->redirected), inspection->patched ? "" : "will be ");
        put_row(out, "cudart", text);
    }
    if (usage->shared_cudart.count) {
        buffer_puts(text, "shared CUDA ");
        describe_version(text, inspection->shared_version);
        buffer_puts(text, " runtime, from ");
        lines_join(&usage->shared_cudart, NAMES_IN_A_LINE, text);
        put_row(out, "cudart", text);
    }
    if (usage->opens_cuda)
        buffer_puts(text, "none linked; it names a CUDA library, and may open that with dlopen");
    else if (!shows_cuda(usage))
        buffer_puts(text, "no sign of CUDA in the file itself");
    else if (!usage->cudart.versions.count && !usage->shared_cudart.count)
        buffer_puts(text, "none linked");
    put_row(out, "cudart", text);
}

static void write_names(struct buffer *out, const char *label, const struct lines *names,
                        const char *remark, struct buffer *text)
{
    lines_join(names, NAMES_IN_A_LINE, text);
    if (names->count)
        buffer_printf(text, "; %s", remark);
    put_row(out, label, text);
}

static void write_libraries(struct buffer *out, const struct file_inspection *inspection,
                            struct buffer *text)
{
    for (size_t i = 0; i < inspection->libraries.count; i++) {
        const struct needed_library *library = &inspection->libraries.items[i];
        if (!library->has_own_cudart)
            continue;
        buffer_printf(text, "%s has its own CUDA ", library->name);
        describe_version(text, library->version);
        if (library->patched)
            buffer_puts(text, " runtime, and is patched");
        else
            buffer_printf(text, " runtime; to see more than its driver calls, patch %s",
                          library->path);
        put_row(out, "library", text);
    }
}

static const char *what_preloading_misses(const struct file_inspection *inspection)
{
    const struct cuda_usage *usage = &inspection->usage;
    if (usage->cudart.versions.count && !usage->is_libcudart)
        return "would miss every call of the static runtime, and its driver calls";
    if (usage->shared_cudart.count || usage->is_libcudart)
        return "would miss the driver calls that the shared runtime makes";
    for (size_t i = 0; i < inspection->libraries.count; i++)
        if (inspection->libraries.items[i].has_own_cudart)
            return "would miss every call of those libraries' runtimes, and their driver calls";
    return "would miss what is looked up by dlsym or cuGetProcAddress";
}

static void write_stored(struct buffer *out, const struct manifest *manifest)
{
    print_row(out, "runtime",
              manifest->loader        ? "inside it; the file is standalone"
              : manifest->runtime_dir ? manifest->runtime_dir
                                      : RUNTIME_FOLDER ", beside it");
    for (size_t i = 0; i < manifest->hook_count; i++)
        print_row(out, "hook", manifest_string(manifest, manifest->hooks[i]));
    for (size_t i = 0; i < manifest->setting_count; i++)
        print_row(out, "setting", manifest_string(manifest, manifest->settings[i]));
}

static void write_text(struct buffer *out, const char *path,
                       const struct file_inspection *inspection, bool all_kernels)
{
    const char *fate = inspection->patched ? "redirected" : "will be redirected";
    struct buffer text = {0};
    print_line(out, "%s: %s, %s", path,
               elf_is_program(&inspection->image) ? "a program" : "a shared library",
               inspection->patched ? "patched" : "not patched");
    buffer_puts(&text, inspection->image.arch->name);
    put_row(out, "machine", &text);
    write_cudarts(out, inspection, &text);
    write_names(out, "imports", &inspection->usage.imports, fate, &text);
    write_names(out, "lookups", &inspection->usage.lookups, fate, &text);
    write_libraries(out, inspection, &text);
    write_names(out, "not found", &inspection->missing, "needed, but not on this machine's paths",
                &text);
    print_row(out, "LD_PRELOAD", what_preloading_misses(inspection));
    if (inspection->patched)
        write_stored(out, &inspection->manifest);
    device_images_print(out, &inspection->image, all_kernels);
    for (const char *line = NULL; (line = lines_next(&inspection->warnings, line));)
        print_row(out, "warning", line);
    buffer_free(&text);
}

static enum exit_status run(const struct arguments *arguments)
{
    const char *path = arguments->operands[0];
    struct file_inspection inspection;
    struct buffer out = {0};
    struct error error;
    bool all_kernels = arguments_value(arguments, OPTION_KERNELS);
    bool done = (inspect_file(&inspection, path, &error)
                 && (inspection.patched || plan_preview(&inspection, &error))
                 && inspect_libraries(&inspection, path, &error))
             || blame(path, &error);
    if (done && arguments_value(arguments, OPTION_JSON))
        write_json(&out, &inspection, all_kernels);
    else if (done)
        write_text(&out, path, &inspection, all_kernels);
    inspection_free(&inspection);
    return done ? print_result(&out, STATUS_DONE) : print_refusal(&error);
}

const struct command inspect_command = {
    .name = "inspect",
    .usage = "inspect FILE [--json] [--kernels]",
    .summary = "Tells how a file reaches CUDA, without running it.",
    .options = OPTION_BIT(OPTION_JSON) | OPTION_BIT(OPTION_KERNELS),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
