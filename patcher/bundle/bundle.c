#include "bundle/bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/path.h"
#include "base/privilege.h"
#include "files/file_io.h"
#include "files/output.h"

#define LIBRARY_MODE 0755
#define INPUT_MODE 0644

struct bundle bundle_for(const char *place, const char *runtime_dir)
{
    return (struct bundle){
        .folder = runtime_dir ? path_of(runtime_dir) : path_join(place, RUNTIME_FOLDER),
        .is_runtime_dir = runtime_dir != NULL,
    };
}

struct path bundle_find(const char *path, const struct manifest *manifest)
{
    if (manifest->runtime_dir)
        return path_of(manifest->runtime_dir);
    struct path origin = path_folder(path_real(path).text);
    struct path folder = {0};
    for (size_t i = 0; manifest_folder(manifest, i) && !path_is_folder(folder.text); i++)
        folder = path_join(origin.text, manifest_folder(manifest, i));
    return path_real(folder.text);
}

static bool check_guard(const char *folder, const char *path, struct error *error)
{
    struct error cause;
    return path_guard(path, geteuid(), &cause) != PATH_EXPOSED
        || error_set(error, "%s: %s; choose a --runtime-dir that only you or root can change",
                     folder, cause.text);
}

/* Makes the folders above `file`. Who can write there is checked again afterwards, because another
 * user may have made the folder first. */
static bool make_folders(const struct bundle *bundle, char *file, struct error *error)
{
    const char *folder = bundle->folder.text;
    struct path parent = path_folder(file);
    if (bundle->is_runtime_dir && !check_guard(folder, parent.text, error))
        return false;

    /* Whoever may start the program must be able to read these, whatever the umask. It only decides
     * who else may write to a cupatch.libs/. */
    mode_t mask = umask(S_IWGRP | S_IWOTH);
    if (!bundle->is_runtime_dir && strcmp(parent.text, folder) == 0)
        umask(mask & (S_IWGRP | S_IWOTH));
    bool made = path_make_parents(file);
    umask(mask);
    if (!made)
        return error_set(error, "%s: cannot create the folder: %m", parent.text);
    return !bundle->is_runtime_dir || check_guard(folder, parent.text, error);
}

static bool is_in_place(const struct bundle *bundle, const char *source, const char *path)
{
    struct error unused;
    uint64_t first = 0;
    uint64_t second = 0;
    return file_hash_path(path, &second) && file_hash_path(source, &first) && first == second
        && (!bundle->is_runtime_dir || path_guard(path, geteuid(), &unused) == PATH_GUARDED);
}

static bool copy_file(int from, const char *path, bool durable, struct error *error)
{
    struct output_file output = {0};
    mode_t mode = strstr(path_name(path), ".so") ? LIBRARY_MODE : INPUT_MODE;
    bool done = output_open(&output, path, error)
             && (file_copy_all(from, output.fd) || output_failed(&output, error))
             && output_commit(&output, mode, durable, error);
    output_close(&output);
    return done;
}

static bool install(const struct bundle *bundle, const char *source, const char *name,
                    struct error *error)
{
    struct path path = path_join(bundle->folder.text, name);
    if (!make_folders(bundle, path.text, error))
        return false;
    bool present = is_in_place(bundle, source, path.text);
    if (present && !bundle->durable)
        return true;

    int fd = open(present ? path.text : source, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(error, "%s: cannot open it: %m", source);
    bool done = present ? fsync(fd) == 0 || errno == EINVAL || errno == EROFS
                              || error_set(error, "%s: cannot write it: %m", path.text)
                        : copy_file(fd, path.text, bundle->durable, error);
    close(fd);
    return done;
}

/* The release of a hooks library. Its text is empty if the file is missing, damaged or not one. */
static struct runtime_note release_of(const char *path)
{
    struct runtime_note note = {0};
    struct elf_image image;
    struct error unused;
    const Elf64_Shdr *section =
        elf_open(&image, path, &unused) ? elf_section(&image, RUNTIME_NOTE_SECTION) : NULL;
    if (!section || !elf_copy_offset(&image, section->sh_offset, &note, sizeof note))
        note.text[0] = '\0';
    note.text[sizeof note.text - 1] = '\0';
    elf_close(&image);
    return note;
}

/* The command's own processor has its library at the top, and any other in a folder by its name. */
bool bundle_hooks_library(const struct arch *arch, struct path *library, struct error *error)
{
    struct path native = path_installed(RUNTIME_SONAME);
    const struct arch *native_arch = elf_arch_of_file(native.text);
    struct path foreign = path_installed(path_join(arch->uname, RUNTIME_SONAME).text);
    *library = native_arch == arch ? native : foreign;
    if (elf_arch_of_file(library->text) == arch)
        return true;

    *library = native_arch ? foreign : native;
    if (access(library->text, R_OK) == 0)
        return error_set(error, "%s: not a library for %s; install cupatch again", library->text,
                         arch->name);
    if (!native_arch)
        return error_set(error, "%s: cannot open it: %m; cupatch is not fully installed",
                         library->text);
    return error_set(error,
                     "%s: cannot open it: %m; this build has no hooks library for %s, so use a "
                     "release package",
                     library->text, arch->name);
}

/* Replacing the library at `path` with another processor's would stop the files that use it. */
static bool check_machine(const struct bundle *bundle, const char *path, const struct arch *arch,
                          struct error *error)
{
    const struct arch *present = elf_arch_of_file(path);
    return !present || present == arch
        || error_set(error, "%s: it serves %s files, but what is being patched is for %s; %s",
                     bundle->folder.text, present->name, arch->name,
                     bundle->is_runtime_dir ? "give each processor its own --runtime-dir"
                                            : "put the output in another folder");
}

static bool install_hooks_library(const struct bundle *bundle, const struct arch *arch,
                                  struct lines *warnings, struct error *error)
{
    struct path library;
    struct path path = path_join(bundle->folder.text, RUNTIME_SONAME);
    if (!bundle_hooks_library(arch, &library, error) || !make_folders(bundle, path.text, error))
        return false;

    /* Another release may be filling the folder at this moment. Not every file system can lock. */
    int lock = open(bundle->folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock >= 0)
        flock(lock, LOCK_EX);
    struct runtime_note ours = release_of(library.text);
    struct runtime_note theirs = release_of(path.text);
    bool stays = strverscmp(theirs.text, ours.text) > 0;
    if (stays)
        lines_add(warnings, "%s: it is kept, as it is from a later release, %s", path.text,
                  theirs.text);
    bool done =
        check_machine(bundle, path.text, arch, error)
        && (stays ? !bundle->is_runtime_dir || check_guard(bundle->folder.text, path.text, error)
                  : install(bundle, library.text, RUNTIME_SONAME, error));
    close_fd(&lock);
    return done;
}

bool bundle_install(const struct bundle *bundle, const struct bundled_files *bundled,
                    struct lines *warnings, struct error *error)
{
    const char *folder = bundle->folder.text;
    bool done = install_hooks_library(bundle, bundled->arch, warnings, error);
    const char *source = NULL;
    for (const char *name = NULL; done && (name = lines_next(&bundled->files, name));) {
        source = lines_next(&bundled->sources, source);
        done = install(bundle, source, name, error);
    }
    return done
        && (!bundle->durable
            || (output_sync_folder(folder) && output_sync_folder(path_folder(folder).text))
            || error_set(error, "%s: cannot write it: %m", folder));
}

void bundle_check(const char *folder, const struct arch *arch, const struct manifest *manifest,
                  struct lines *problems)
{
    struct elf_image library;
    struct error error;
    struct path path = path_join(folder, RUNTIME_SONAME);
    if (!elf_open(&library, path.text, &error))
        lines_add(problems, "it needs %s: %s", path.text, error.text);
    else if (library.arch != arch)
        lines_add(problems,
                  "it is built for %s, but %s is for %s; patch it again into a folder of its own",
                  arch->name, path.text, library.arch->name);
    elf_close(&library);
    bundled_files_check(folder, manifest, problems);
}
