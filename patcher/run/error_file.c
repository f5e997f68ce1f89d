#include "run/internal.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

bool error_file_make(struct path *file, struct error *error)
{
    const char *folder = path_temporary_folder();
    *file = path_join(*folder == '/' ? folder : "/tmp", "cupatch-errors-XXXXXX");
    int fd = mkstemp(file->text);
    if (fd < 0)
        return error_set(error, "%s: %m; set TMPDIR to a folder that can be written", file->text);
    close(fd);
    return true;
}

void error_file_judge(const struct path *file, int *status)
{
    struct stat facts;
    size_t count = stat(file->text, &facts) == 0 ? (size_t)facts.st_size : 0;
    unlink(file->text);
    if (count == 0 || *status != 0)
        return;
    message("the command succeeded, but had %zu memory error%s, so the status is 1", count,
            plural(count));
    *status = W_EXITCODE(1, 0);
}
