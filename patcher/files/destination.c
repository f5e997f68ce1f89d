#include "files/output.h"

#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CAPABILITIES_ATTRIBUTE "security.capability"

bool destination_open(struct destination *destination, const char *input, int input_fd,
                      const char *output, struct error *error)
{
    destination->in_place = !output;
    destination->input = input;
    if (fstat(input_fd, &destination->input_status) != 0)
        return error_set(error, "%s: cannot read it: %m", input);
    if (output)
        return output_check(output, input, error)
            && output_open(&destination->output, output, error);

    struct stat name;
    struct path real = path_real(input);
    bool is_link = lstat(input, &name) == 0 && S_ISLNK(name.st_mode);
    return output_open(&destination->output, is_link ? real.text : input, error);
}

static bool is_input_unchanged(const struct destination *destination)
{
    const struct stat *before = &destination->input_status;
    struct stat now;
    if (stat(destination->input, &now) != 0 || !same_file(&now, before))
        return !destination->in_place;
    return same_version(&now, before);
}

/* Copies the extended attributes, among which are access lists and SELinux labels. */
static void keep_attributes(const struct destination *destination, struct lines *warnings)
{
    char names[XATTR_LIST_MAX];
    char value[XATTR_SIZE_MAX];
    ssize_t length = listxattr(destination->input, names, sizeof names);
    for (const char *name = names; length > 0 && name < names + length; name += strlen(name) + 1) {
        ssize_t size = getxattr(destination->input, name, value, sizeof value);
        if (size >= 0 && strcmp(name, CAPABILITIES_ATTRIBUTE) != 0
            && fsetxattr(destination->output.fd, name, value, (size_t)size, 0) != 0)
            lines_add(warnings, "%s: its attribute %s could not be kept: %m", destination->input,
                      name);
    }
}

static void keep_identity(const struct destination *destination, struct lines *warnings)
{
    const struct stat *status = &destination->input_status;
    int fd = destination->output.fd;
    if (fchown(fd, (uid_t)-1, status->st_gid) != 0)
        lines_add(warnings, "%s: its group could not be kept: %m", destination->input);
    if (fchown(fd, status->st_uid, (gid_t)-1) != 0)
        lines_add(warnings, "%s: its owner could not be kept: %m", destination->input);
    if (status->st_nlink > 1)
        lines_add(warnings, "%s: its other hard links keep the file as it was", destination->input);
    keep_attributes(destination, warnings);
}

/* The subject of a sentence, with its verb. NULL if the file has none. */
static const char *privileges_of(const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    if (status.st_mode & (S_ISUID | S_ISGID))
        return status.st_mode & S_ISUID ? "setuid bit was" : "setgid bit was";
    return lgetxattr(path, CAPABILITIES_ATTRIBUTE, NULL, 0) > 0 ? "capabilities were" : NULL;
}

bool file_has_privileges(const char *path)
{
    return privileges_of(path) != NULL;
}

void privileges_warn(const char *input, const char *output, bool uses_origin,
                     struct lines *warnings)
{
    const char *of_input = privileges_of(input);
    const char *lost = of_input ? of_input : privileges_of(output);
    if (lost)
        lines_add(warnings, "%s: the %s %s not carried over; %s", output,
                  of_input ? "input's" : "replaced file's", lost,
                  uses_origin
                      ? "if it needs privileges, patch it with --runtime-dir and grant them again"
                      : "if it needs privileges, grant them again");
}

bool destination_commit(struct destination *destination, struct lines *warnings,
                        struct error *error)
{
    if (!is_input_unchanged(destination))
        return error_set(error, "%s: it changed while it was being read; try again",
                         destination->input);
    if (destination->in_place)
        keep_identity(destination, warnings);
    struct path input = path_real(destination->input);
    privileges_warn(input.text, destination->output.path.text, destination->uses_origin, warnings);
    return output_commit(&destination->output, destination->input_status.st_mode & ACCESSPERMS,
                         destination->in_place, error);
}

void destination_close(struct destination *destination)
{
    output_close(&destination->output);
}
