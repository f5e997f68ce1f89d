#include "cuda/replace/replace.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define CODE_DIGITS 8
#define AIM_AT_ALL "all"
#define MAX_LISTED 6

struct aim aim_of(const char *path)
{
    struct aim aim = {.path = path};
    for (const char *at = basename(path); (at = strchr(at, '@'));) {
        size_t length = strcspn(++at, "@.");
        if (length == strlen(AIM_AT_ALL) && text_starts_with(at, AIM_AT_ALL))
            aim.at_all = true;
        else if (length == CODE_DIGITS && strspn(at, "0123456789abcdefABCDEF") == length)
            array_push(&aim.codes, (uint32_t)strtoul(at, NULL, 16));
    }
    return aim;
}

static bool is_aimed_at(const struct aim *aim, uint32_t code)
{
    ARRAY_EACH (each, &aim->codes) {
        if (*each == code)
            return true;
    }
    return false;
}

static bool is_origin(const struct file_code *code, const struct namesake *namesake)
{
    return code->source && namesake->source && strcmp(code->source, namesake->source) == 0;
}

static struct namesake *find_namesake(const struct catalog_entry *entry, uint32_t code)
{
    ARRAY_EACH (namesake, &entry->namesakes) {
        if (namesake->code == code)
            return namesake;
    }
    return NULL;
}

/* The one that has the file's source comes first, and then one that its author could know of.
 * An image that is only loaded may be the one that an unknown code is from. */
static size_t choose(const struct file_code *code, const struct catalog_entry *entry)
{
    size_t chosen = 0;
    int best = -1;
    bool has_unknown = find_namesake(entry, UNKNOWN_CODE) != NULL;
    for (size_t i = 0; i < entry->namesakes.count; i++) {
        const struct namesake *each = &entry->namesakes.items[i];
        if (each->standing == STANDING_LOADED && has_unknown)
            continue;
        int rank = 2 * is_origin(code, each) + (each->standing == STANDING_FOREKNOWN);
        chosen = rank > best ? i + 1 : rank == best ? 0 : chosen;
        best = rank > best ? rank : best;
    }
    return chosen;
}

void namesakes_note(struct file_code *code, const struct program_kernel *kernel,
                    const struct image_contents *contents, enum standing standing)
{
    struct catalog_entry *entry = catalog_find(&code->catalog, kernel);
    if (!entry)
        return;
    uint32_t its_code = image_contents_code(contents, kernel->symbol);
    struct namesake *namesake = find_namesake(entry, its_code);
    if (!namesake && !(namesake = array_extend(&entry->namesakes, 1)))
        return;
    namesake->code = its_code;
    namesake->standing = standing > namesake->standing ? standing : namesake->standing;
    namesake->threads = namesake->threads ? namesake->threads : kernel->threads;
    if (contents->source && !is_origin(code, namesake)) {
        free(namesake->source);
        namesake->source = strdup(contents->source);
    }
    size_t chosen = choose(code, entry);
    code->catalog.reversals += entry->namesakes.count > 1 && chosen != entry->chosen;
    entry->chosen = chosen;
}

/* Free its name afterwards. */
static struct program_kernel kernel_of(const struct image_kernel *listed)
{
    struct program_kernel kernel = {.symbol = listed->symbol,
                                    .parameters = listed->parameters.items,
                                    .parameter_count = listed->parameters.count};
    name_read(&kernel.name, kernel.symbol);
    return kernel;
}

void namesakes_note_image(struct file_code *code, const struct image_contents *contents)
{
    ARRAY_EACH (listed, &contents->kernels) {
        struct program_kernel kernel = kernel_of(listed);
        namesakes_note(code, &kernel, contents, STANDING_LOADED);
        name_free(&kernel.name);
    }
}

/* Whether the module has a kernel that is aimed at and has the name of `entry`, or with NULL that
 * of any entry. It need not have been launched. */
static bool holds_target(const struct file_code *code, const struct aim *aim,
                         const struct program_module *module, const struct catalog_entry *entry)
{
    bool holds = !entry && module->contents->kernels.count == 0 && is_aimed_at(aim, UNKNOWN_CODE);
    ARRAY_EACH (listed, &module->contents->kernels) {
        if (holds || !is_aimed_at(aim, listed->code))
            continue;
        struct program_kernel kernel = kernel_of(listed);
        holds = entry ? catalog_find(&code->catalog, &kernel) == entry
                      : catalog_names(&code->catalog, &kernel.name);
        name_free(&kernel.name);
    }
    return holds;
}

static void list_namesakes(struct buffer *out, const struct catalog_entry *entry)
{
    for (size_t i = 0; i < entry->namesakes.count && i < MAX_LISTED; i++) {
        const struct namesake *each = &entry->namesakes.items[i];
        buffer_printf(out, "%s%08" PRIx32 " (%s", i > 0 ? ", " : "", each->code,
                      each->standing == STANDING_LOADED ? "only loaded" : "launched");
        if (each->threads > 0)
            buffer_printf(out, " with %" PRIu64 " thread%s", each->threads,
                          each->threads == 1 ? "" : "s");
        buffer_printf(out, "%s%s)", each->source ? ", from " : "",
                      each->source ? each->source : "");
    }
    if (entry->namesakes.count > MAX_LISTED)
        buffer_puts(out, " and more");
}

static enum verdict explain(const struct file_code *code, const struct aim *aim,
                            const struct catalog_entry *entry, struct error *error)
{
    const struct namesake *chosen =
        entry->chosen ? &entry->namesakes.items[entry->chosen - 1] : NULL;
    const char *file = basename(aim->path);
    const char *dot = strrchr(file, '.');
    const char *extension = dot ? dot : "";
    int stem = (int)(strlen(file) - strlen(extension));
    struct buffer text = {0};
    if (chosen)
        buffer_printf(&text, "it replaces only %08" PRIx32 ", %s; ", chosen->code,
                      is_origin(code, chosen) ? "which has the same source"
                                              : "which was running when it was saved");
    buffer_printf(&text, "to choose, name the file %.*s@CODE%s or %.*s@" AIM_AT_ALL "%s", stem,
                  file, extension, stem, file, extension);

    struct buffer list = {0};
    list_namesakes(&list, entry);
    error_format(error, "different kernels are named %.200s: %s; %s",
                 buffer_text(&entry->name.text), buffer_text(&list), buffer_text(&text));
    buffer_free(&list);
    buffer_free(&text);
    return chosen ? VERDICT_OTHERS : VERDICT_UNDECIDED;
}

static bool is_chosen(const struct catalog_entry *entry, const struct program_module *module,
                      const struct program_kernel *kernel)
{
    return entry->chosen
        && entry->namesakes.items[entry->chosen - 1].code
               == image_contents_code(module->contents, kernel->symbol);
}

static bool holds_chosen(const struct catalog *catalog, const struct catalog_entry *entry,
                         const struct program_module *module)
{
    const struct program_kernel *kernel = module->kernels;
    while (kernel && !(catalog_find(catalog, kernel) == entry && is_chosen(entry, module, kernel)))
        kernel = kernel->next;
    return kernel != NULL;
}

enum verdict namesakes_judge(const struct file_code *code, const struct aim *aim,
                             const struct program_module *module, unsigned long known,
                             struct kernel_numbers *left_out, struct error *error)
{
    bool aimed = !aim->at_all && aim->codes.count > 0;
    if (aimed && !holds_target(code, aim, module, NULL))
        return VERDICT_UNNAMED;
    enum fit fit = catalog_fit(&code->catalog, module, known, error);
    if (fit != FIT_GOOD)
        return fit == FIT_NONE ? VERDICT_UNNAMED : VERDICT_MISFIT;

    for (const struct program_kernel *kernel = module->kernels;
         !aim->at_all && kernel && kernel->number > known; kernel = kernel->next) {
        const struct catalog_entry *entry = catalog_find(&code->catalog, kernel);
        if (!entry
            || (aimed ? is_aimed_at(aim, image_contents_code(module->contents, kernel->symbol))
                            || !holds_target(code, aim, module, entry)
                      : is_chosen(entry, module, kernel)))
            continue;
        if (!aimed && !holds_chosen(&code->catalog, entry, module))
            return explain(code, aim, entry, error);
        if (!array_push(left_out, kernel->number))
            return error_format(error, "out of memory"), VERDICT_MISFIT;
    }
    return VERDICT_TAKES;
}

bool namesakes_check_aim(const struct file_code *code, const struct aim *aim, struct error *error)
{
    ARRAY_EACH (wanted, &aim->codes) {
        struct buffer others = {0};
        bool found = false;
        ARRAY_EACH (entry, &code->catalog.entries) {
            found |= find_namesake(entry, *wanted) != NULL;
            if (others.size == 0)
                list_namesakes(&others, entry);
        }
        if (!found)
            error_format(error, "no kernel that it fits has the code %08" PRIx32 "%s%s", *wanted,
                         others.size ? ", only " : "", buffer_text(&others));
        buffer_free(&others);
        if (!found)
            return false;
    }
    return true;
}
