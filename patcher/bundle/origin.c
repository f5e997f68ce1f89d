#include "bundle/bundle.h"

#include <string.h>
#include <unistd.h>

#include "base/memory_file.h"
#include "elf/libraries.h"

#define NAMES_IN_A_WARNING 20

struct path origin_of(const struct elf_image *image, const char *path)
{
    struct path real = path_real(path);
    return path_folder(elf_is_program(image) ? real.text : path);
}

static void find_lost(const struct elf_image *image, const char *from, const char *to,
                      struct lines *lost)
{
    const char *search = elf_search_path(image);
    struct path real_origin = path_folder(path_real(from).text);
    struct path old_origin = origin_of(image, from);
    struct path new_origin = path_folder(to);
    struct buffer found = {0};

    size_t cursor = 0;
    for (const char *name; (name = elf_next_needed(image, &cursor));)
        if ((elf_find_in_path(image->arch, search, old_origin.text, name, &found)
             || elf_find_in_path(image->arch, search, real_origin.text, name, &found))
            && !elf_find_in_path(image->arch, search, new_origin.text, name, &found)
            && strcmp(name, RUNTIME_SONAME) != 0)
            lines_add(lost, "%s", name);
    buffer_free(&found);
}

void origin_warn_of_move(const struct elf_image *image, const char *from, const char *to,
                         struct lines *warnings)
{
    struct lines lost = {0};
    struct buffer names = {0};
    find_lost(image, from, to, &lost);
    lines_join(&lost, NAMES_IN_A_WARNING, &names);
    if (lost.count)
        lines_add(warnings,
                  "%s: from there, $ORIGIN no longer leads to %s; keep %s in the same place "
                  "relative to it, or set LD_LIBRARY_PATH",
                  to, buffer_text(&names), lost.count == 1 ? "that library" : "those libraries");
    buffer_free(&names);
    lines_free(&lost);
}

void origin_warn_of_carrying(const struct elf_image *image, const char *path,
                             struct lines *warnings)
{
    struct lines lost = {0};
    find_lost(image, path, CARRIED_FOLDER "library", &lost);
    for (const char *name = NULL; (name = lines_next(&lost, name));)
        lines_add(warnings,
                  "%s: in a standalone file it has no $ORIGIN, so it will not find %s; link that "
                  "in statically, or set LD_LIBRARY_PATH",
                  path, name);
    lines_free(&lost);
}

static bool is_in_venv(const char *folder)
{
    return access(path_join(folder, "../pyvenv.cfg").text, F_OK) == 0;
}

void origin_warn_of_link(const struct elf_image *image, const char *path, bool needs_folder_beside,
                         struct lines *warnings)
{
    struct path real = path_real(path);
    struct path real_folder = path_folder(real.text);
    struct path folder = path_folder(path);
    if (path_same(folder.text, real_folder.text))
        return;

    if (elf_is_program(image) && is_in_venv(folder.text))
        lines_add(warnings,
                  "%s: a link, so the base interpreter %s was patched, for every venv that uses "
                  "it; to patch this venv alone, undo that with `cupatch restore --in-place`, and "
                  "patch the base interpreter with -o %s",
                  path, real.text, path);
    else if (elf_is_program(image) || !needs_folder_beside)
        lines_add(warnings, "%s: a link, so %s was patched, for everyone who uses it", path,
                  real.text);
    else
        lines_add(warnings,
                  "%s: a link to %s; opened through the link, the library will not find "
                  "%s/; link that folder into %s too, or use --runtime-dir",
                  path, real.text, RUNTIME_FOLDER, folder.text);
}
