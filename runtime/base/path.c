#include "base/path.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/privilege.h"

void path_absolute(struct buffer *out, const char *path)
{
    char *folder = *path != '/' ? getcwd(NULL, PATH_MAX) : NULL;
    if (folder) {
        buffer_printf(out, "%s%s", folder, folder[1] ? "/" : "");
        while (path[0] == '.' && path[1] == '/')
            path += 1 + strspn(path + 1, "/");
    }
    buffer_puts(out, path);
    free(folder);
}

bool path_make_parents(char *path)
{
    /* The caller of a privileged program chooses its umask. */
    mode_t mode = privileged() ? 0755 : 0777;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        struct stat status;
        bool there = stat(path, &status) == 0 || mkdir(path, mode) == 0 || errno == EEXIST;
        *slash = '/';
        if (!there)
            return false;
    }
    return true;
}
