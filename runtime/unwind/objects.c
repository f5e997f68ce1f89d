/*
 * The unwinder's list of loaded objects. A walk never asks the loader: another thread may hold its
 * lock for as long as it likes, and a forked child may find it taken for good. So the list may
 * still have an object that is gone, and an object's memory is checked before it is believed.
 */
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/io.h"
#include "base/lock.h"
#include "base/map.h"
#include "base/path.h"
#include "base/signals.h"
#include "base/text.h"
#include "unwind/internal.h"

struct listed_object {
    struct listed_object *older;
    uintptr_t base;
    struct address_range code; /* from its first executable segment to its last */
    const Elf64_Phdr *segments;
    size_t segment_count;
    uint64_t fingerprint;           /* of the segments */
    const struct code_object *file; /* once it has been asked for */
    char name[];                    /* as the loader has it */
};

struct known_file {
    struct code_object object;
    struct known_file *older; /* of the same path */
};

_Atomic uint64_t native_epoch;

static bool is_started;
static struct listed_object *newest;
static struct listed_object *recent[8]; /* a stack's frames lie in a few of hundreds */
static size_t object_count;
static unsigned long long removed_count;

/* ---- The list ---- */

static uint64_t fingerprint_of(const Elf64_Phdr *segments, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum =
            ((sum * 31 + segments[i].p_type) * 31 + segments[i].p_vaddr) * 31 + segments[i].p_memsz;
    return sum;
}

static bool add_object(const struct dl_phdr_info *info)
{
    size_t name_size = strlen(info->dlpi_name) + 1;
    struct listed_object *object = malloc(sizeof *object + name_size);
    if (!object)
        return false;
    *object = (struct listed_object){
        .older = newest,
        .base = info->dlpi_addr,
        .segments = info->dlpi_phdr,
        .segment_count = info->dlpi_phnum,
        .fingerprint = fingerprint_of(info->dlpi_phdr, info->dlpi_phnum),
    };
    memcpy(object->name, info->dlpi_name, name_size);
    for (size_t i = 0; i < object->segment_count; i++) {
        const Elf64_Phdr *segment = &object->segments[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        if (!object->code.end)
            object->code.start = object->base + segment->p_vaddr;
        object->code.end = object->base + segment->p_vaddr + segment->p_memsz;
    }
    newest = object;
    object_count++;
    return true;
}

/* Nothing cheap tells an object from a rebuilt one that took its place. The program stays. */
static void forget_objects(void)
{
    memset(recent, 0, sizeof recent);
    while (newest && *newest->name) {
        struct listed_object *gone = newest;
        newest = gone->older;
        object_count--;
        free(gone);
    }
    rules_forget();
    native_epoch++;
}

/* The loader adds objects at the end of its list. */
static int list_object(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    size_t *position = context;
    if (info->dlpi_subs != removed_count) {
        removed_count = info->dlpi_subs;
        forget_objects();
    }
    return (*position)++ == object_count && !add_object(info);
}

/* Every start-up runs this, and nothing near it. `hot` links it with the rest that does. */
__attribute__((hot)) void native_objects_changed(void)
{
    if (!is_started)
        return;
    HOLD_SIGNALS;
    int kept = errno;
    dl_iterate_phdr(list_object, &(size_t){0});
    rules_forget_misses();
    errno = kept;
}

void native_start(void)
{
    global_lock();
    if (!is_started) {
        is_started = true;
        native_objects_changed();
    }
    global_unlock();
}

static bool is_still_loaded(const struct listed_object *object)
{
    size_t size = object->segment_count * sizeof *object->segments;
    return window_move(&(struct memory_window){0}, (uintptr_t)object->segments, size)
        && fingerprint_of(object->segments, object->segment_count) == object->fingerprint;
}

static bool has_code_at(const struct listed_object *object, uintptr_t address)
{
    return address >= object->code.start && address < object->code.end;
}

static struct listed_object *object_at(uintptr_t address)
{
    static unsigned found_count;
    for (size_t i = 0; i < COUNT_OF(recent); i++) {
        if (recent[i] && has_code_at(recent[i], address))
            return recent[i];
    }
    native_start();
    struct listed_object *object = newest;
    while (object && !has_code_at(object, address))
        object = object->older;
    if (object)
        recent[found_count++ % COUNT_OF(recent)] = object;
    return object;
}

bool code_site_find(uintptr_t address, struct code_site *site)
{
    const struct listed_object *object = object_at(address);
    if (!object || !is_still_loaded(object))
        return false;
    *site = (struct code_site){.is_ours = has_code_at(object, (uintptr_t)native_unwind)};
    bool is_code = false;
    for (size_t i = 0; i < object->segment_count; i++) {
        const Elf64_Phdr *segment = &object->segments[i];
        uintptr_t start = object->base + segment->p_vaddr;
        if (segment->p_type == PT_GNU_EH_FRAME)
            site->index = start;
        else if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            is_code |= address - start < segment->p_memsz;
    }
    return is_code;
}

/* ---- An object's file ---- */

static bool find_build_id(struct buffer *text, uintptr_t start, const Elf64_Phdr *notes)
{
    struct memory_window memory = {0};
    uintptr_t padding = notes->p_align == 8 ? 7 : 3;
    Elf64_Nhdr note;
    for (uintptr_t at = start;
         at - start < notes->p_memsz && window_read(&memory, at, &note, sizeof note);) {
        uintptr_t name = at + sizeof note;
        uintptr_t value = (name + note.n_namesz + padding) & ~padding;
        at = (value + note.n_descsz + padding) & ~padding;
        if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof ELF_NOTE_GNU
            || note.n_descsz > BUILD_ID_LIMIT || !window_reaches(&memory, name, at - name)
            || memcmp((const void *)name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) != 0)
            continue;
        for (size_t i = 0; i < note.n_descsz; i++)
            buffer_printf(text, "%02x", ((const uint8_t *)value)[i]);
        return true;
    }
    return false;
}

static void append_build_id(struct buffer *text, const struct listed_object *object)
{
    for (size_t i = 0; i < object->segment_count; i++) {
        const Elf64_Phdr *segment = &object->segments[i];
        if (segment->p_type == PT_NOTE
            && find_build_id(text, object->base + segment->p_vaddr, segment))
            return;
    }
}

/* The kernel writes a line break in a name in octal, and marks a file that was removed. */
static void append_mapped_name(struct buffer *path, const char *name)
{
    static const char line_break[] = "\\012";
    static const char removed[] = " (deleted)";
    while (*name && *name != '\n') {
        bool is_escape = text_starts_with(name, line_break);
        buffer_append(path, is_escape ? "\n" : name, 1);
        name += is_escape ? sizeof line_break - 1 : 1;
    }
    if (text_ends_with(buffer_text(path), removed) && access(buffer_text(path), F_OK) != 0)
        buffer_truncate(path, path->size - (sizeof removed - 1));
}

/* The first file that is mapped in the range: some code may have been copied to huge pages. */
static void append_mapped_file(struct buffer *path, const char *maps, struct address_range range)
{
    for (const char *line = maps; *line; line += *line == '\n') {
        char *rest = NULL;
        uintptr_t start = strtoull(line, &rest, 16);
        uintptr_t end = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;
        const char *name = rest + strcspn(rest, "/[\n");
        if (start < range.end && end > range.start && *name == '/') {
            append_mapped_name(path, name);
            return;
        }
        line = strchrnul(name, '\n');
    }
}

/* The program has no name, a relative one meant the folder of that time, and one in /proc means
 * something else to the next process. */
static void append_path(struct buffer *path, const struct listed_object *object)
{
    if (*object->name == '/' && !text_starts_with(object->name, "/proc/")) {
        buffer_puts(path, object->name);
        return;
    }
    struct buffer maps = {0};
    if (read_file(&maps, "/proc/self/maps"))
        append_mapped_file(path, buffer_text(&maps), object->code);
    buffer_free(&maps);

    /* Without /proc, this is right unless the process has moved. The vDSO has no file. */
    const char *name = *object->name ? object->name : (const char *)getauxval(AT_EXECFN);
    if (path->size == 0 && name && access(name, F_OK) == 0)
        path_absolute(path, name);
}

static const struct code_object *intern_file(const char *path, const char *build_id)
{
    static struct map texts;
    static struct map newest_by_path;
    struct code_object wanted = {map_intern(&texts, path), map_intern(&texts, build_id)};
    if (!wanted.path || !wanted.build_id)
        return NULL;
    struct known_file *first = map_get(&newest_by_path, (uintptr_t)wanted.path);
    struct known_file *file = first;
    while (file && file->object.build_id != wanted.build_id)
        file = file->older;
    if (file)
        return &file->object;

    if (!(file = malloc(sizeof *file)))
        return NULL;
    *file = (struct known_file){wanted, first};
    if (map_put(&newest_by_path, (uintptr_t)wanted.path, file))
        return &file->object;
    free(file);
    return NULL;
}

static void find_file(struct listed_object *object)
{
    HOLD_SIGNALS;
    int kept = errno;
    struct buffer path = {0};
    struct buffer build_id = {0};
    if (is_still_loaded(object)) {
        append_path(&path, object);
        append_build_id(&build_id, object);
        if (!path.failed && !build_id.failed)
            object->file = intern_file(buffer_text(&path), buffer_text(&build_id));
    }
    buffer_free(&path);
    buffer_free(&build_id);
    errno = kept;
}

bool native_locate(uintptr_t address, struct stack_frame *frame)
{
    global_lock();
    struct listed_object *object = object_at(address);
    if (object && !object->file)
        find_file(object);
    bool found = object && object->file;
    if (found) {
        frame->object = object->file;
        frame->offset = address - object->base;
    }
    global_unlock();
    return found;
}
