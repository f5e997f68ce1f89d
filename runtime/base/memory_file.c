#include "base/memory_file.h"

#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"

static int has_path(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    return strcmp(object->dlpi_name, path) == 0;
}

/* /proc may be that of another PID namespace, so it is asked for the number. If the program has
 * closed an earlier descriptor, the loader still knows that library by its path. */
static bool name_descriptor(int fd, struct buffer *path)
{
    char process[16] = "";
    if (readlink("/proc/self", process, sizeof process - 1) < 0)
        return false;
    buffer_printf(path, "/proc/%s/fd/", process);
    for (size_t folder = path->size; !path->failed; folder += strlen("./")) {
        buffer_printf(path, "%d", fd);
        if (!dl_iterate_phdr(has_path, (void *)buffer_text(path)))
            return true;
        buffer_truncate(path, folder);
        buffer_puts(path, "./");
    }
    return false;
}

int memory_file_create(const char *name, const void *bytes, size_t size, struct buffer *path)
{
    int fd = fd_move_aside((int)syscall(SYS_memfd_create, name, MEMORY_FILE_CLOSE_ON_EXEC));
    if (fd < 0 || (write_quietly(fd, bytes, size) && name_descriptor(fd, path)))
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

bool is_memory_file(const char *path)
{
    return text_starts_with(path, "/proc/") && strspn(path + strlen("/proc/"), "0123456789") > 0;
}

static const struct carried_file *_Atomic newest;

bool carried_add(const char *name, const void *bytes, size_t size, bool lasting)
{
    size_t path_size = strlen(CARRIED_FOLDER) + strlen(name) + 1;
    for (const struct carried_file *file = newest; file; file = file->next) {
        if (strcmp(file->path + strlen(CARRIED_FOLDER), name) == 0)
            return true;
    }
    struct carried_file *file = malloc(sizeof *file + path_size + (lasting ? 0 : size));
    if (!file)
        return false;
    char *path = (char *)(file + 1);
    stpcpy(stpcpy(path, CARRIED_FOLDER), name);
    *file = (struct carried_file){newest, path,
                                  lasting ? bytes : memcpy(path + path_size, bytes, size), size};
    newest = file;
    return true;
}

const struct carried_file *carried_files(void)
{
    return newest;
}

const struct carried_file *carried_file(const char *path)
{
    const struct carried_file *file = newest;
    while (file && strcmp(file->path, path) != 0)
        file = file->next;
    return file;
}
