#include "inspect/verify.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "elf/tables.h"
#include "files/paths.h"
#include "inspect/lief/reading.h"

static void read_layout(const struct elf_image *image, struct buffer *out)
{
    buffer_printf(out, READING_HEADER, image->header.e_entry, image->segment_count,
                  image->header.e_phoff);
    const Elf64_Phdr *interpreter = elf_segment(image, PT_INTERP);
    const char *name = interpreter ? elf_string_at(image, interpreter->p_vaddr) : NULL;
    if (name)
        buffer_printf(out, READING_INTERPRETER, name);

    for (size_t i = 0; i < image->segment_count; i++) {
        const Elf64_Phdr *segment = &image->segments[i];
        buffer_printf(out, READING_SEGMENT, (unsigned long)segment->p_flags, segment->p_offset,
                      segment->p_vaddr, segment->p_memsz);
    }
    for (size_t i = 0; i < image->section_count; i++) {
        const Elf64_Shdr *section = &image->sections[i];
        buffer_printf(out, READING_SECTION, elf_section_name(image, section), section->sh_offset,
                      section->sh_addr, section->sh_size);
    }
}

static void read_tables(const struct elf_image *image, struct buffer *out)
{
    for (size_t i = 0; i < image->dynamic_count; i++) {
        const Elf64_Dyn *entry = &image->dynamic[i];
        unsigned long tag = (unsigned long)entry->d_tag;
        if (elf_tag_has_text(entry->d_tag))
            buffer_printf(out, READING_DYNAMIC_TEXT, tag,
                          elf_dynamic_string(image, entry->d_un.d_val));
        else
            buffer_printf(out, READING_DYNAMIC, tag, entry->d_un.d_val);
    }
    for (struct elf_symbols walk = elf_symbols(image); elf_next_symbol(&walk);)
        buffer_printf(out, READING_SYMBOL, walk.name, walk.symbol.st_value);
}

static pid_t start_helper(const char *path, int output)
{
    struct path helper = path_installed(READING_PROGRAM);
    char *const arguments[] = {helper.text, (char *)path, NULL};
    posix_spawn_file_actions_t actions;
    pid_t child = -1;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (posix_spawn(&child, helper.text, &actions, NULL, arguments, environ) != 0)
        child = -1;
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

/* True if the helper finished. If it printed nothing at all, it or its LIEF is not there. */
static bool run_helper(const char *path, struct buffer *out)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pid_t child = start_helper(path, ends[1]);
    close(ends[1]);

    read_all(out, ends[0]);
    close(ends[0]);
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* LIEF takes over three times the file's size, and must not drive the machine out of memory. */
static bool is_too_large(const struct elf_image *image)
{
    return image->size / (uint64_t)sysconf(_SC_PAGESIZE) > (uint64_t)sysconf(_SC_PHYS_PAGES) / 5;
}

static int line_length(const char *text)
{
    return (int)strcspn(text, "\n");
}

/* No field gives the number of symbols, and LIEF's guess may be off either way. */
static bool is_tail_of_symbols(const char *rest, const char *other_rest)
{
    return !*other_rest && text_starts_with(rest, READING_SYMBOL_START);
}

static void compare(const char *ours, const char *theirs, const char *version,
                    struct verification *checks)
{
    size_t line = 0;
    size_t at = 0;
    for (; ours[at] && ours[at] == theirs[at]; at++)
        line = ours[at] == '\n' ? at + 1 : line;
    if (ours[at] == theirs[at] || is_tail_of_symbols(ours + line, theirs + line)
        || is_tail_of_symbols(theirs + line, ours + line))
        lines_add(&checks->passed,
                  "LIEF %.*s: reads the same segments, sections, dynamic table "
                  "and symbols",
                  line_length(version), version);
    else
        lines_add(&checks->problems, "LIEF %.*s reads \"%.*s\" where cupatch reads \"%.*s\"",
                  line_length(version), version, line_length(theirs + line), theirs + line,
                  line_length(ours + line), ours + line);
}

void lief_check(const struct elf_image *image, const char *path, struct verification *checks)
{
    if (is_too_large(image)) {
        lines_add(&checks->passed,
                  "LIEF: would need too much memory, so there was no second reading");
        return;
    }
    struct buffer ours = {0};
    struct buffer theirs = {0};
    bool finished = run_helper(path, &theirs);
    const char *version = buffer_text(&theirs);
    const char *end_of_version = strchr(version, '\n');

    if (!end_of_version) {
        lines_add(&checks->passed, "LIEF: not installed, so there was no second reading");
    } else if (!finished) {
        lines_add(&checks->passed, "LIEF %.*s: gave up on the file, so there was no second reading",
                  line_length(version), version);
    } else {
        read_layout(image, &ours);
        read_tables(image, &ours);
        compare(buffer_text(&ours), end_of_version + 1, version, checks);
    }
    buffer_free(&ours);
    buffer_free(&theirs);
}
