#include "compare/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files/file_io.h"

#define BLOCK_SIZE 65536

bool stdin_open(struct shared_stdin *input, const char *spool_path, struct error *error)
{
    struct stat status;
    bool present = fstat(STDIN_FILENO, &status) == 0;
    off_t offset = present && S_ISREG(status.st_mode) ? lseek(STDIN_FILENO, 0, SEEK_CUR) : -1;
    *input = (struct shared_stdin){
        .is_file = offset >= 0,
        .ended = !present || isatty(STDIN_FILENO),
        .size = offset >= 0 ? (uint64_t)offset : 0,
        .spool = open(spool_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600),
        .pipe = {-1, -1},
    };
    return input->spool >= 0 || error_set(error, "%s: %m", spool_path);
}

static void close_if_drained(struct shared_stdin *input)
{
    if (input->ended && input->given == input->size)
        close_fd(&input->pipe[1]);
}

/* The reading end stays open here too, so a run that closes its own cannot cause SIGPIPE. */
int stdin_begin_run(struct shared_stdin *input)
{
    if (input->is_file)
        return lseek(STDIN_FILENO, (off_t)input->size, SEEK_SET) < 0 ? -1 : STDIN_FILENO;
    if (pipe2(input->pipe, O_CLOEXEC) != 0 || fcntl(input->pipe[1], F_SETFL, O_NONBLOCK) != 0)
        return -1;
    input->given = 0;
    close_if_drained(input);
    return input->pipe[0];
}

struct pollfd stdin_wait(const struct shared_stdin *input)
{
    if (input->pipe[1] < 0 || input->given < input->size)
        return (struct pollfd){.fd = input->pipe[1], .events = POLLOUT};
    return (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
}

static bool take(struct shared_stdin *input)
{
    char block[BLOCK_SIZE];
    ssize_t count = read(STDIN_FILENO, block, sizeof block);
    if (count <= 0) {
        input->ended = count == 0 || (errno != EAGAIN && errno != EINTR);
        return true;
    }
    input->size += (size_t)count;
    return file_write(input->spool, input->given, block, (size_t)count);
}

static bool give(struct shared_stdin *input)
{
    char block[BLOCK_SIZE];
    ssize_t count = pread(input->spool, block, sizeof block, (off_t)input->given);
    if (count > 0)
        count = write(input->pipe[1], block, (size_t)count);
    input->given += count > 0 ? (size_t)count : 0;
    return count > 0 || errno == EAGAIN;
}

bool stdin_feed(struct shared_stdin *input)
{
    bool done = input->given < input->size ? give(input) : take(input);
    close_if_drained(input);
    return done;
}

void stdin_end_run(struct shared_stdin *input)
{
    close_fd(&input->pipe[0]);
    close_fd(&input->pipe[1]);
}

void stdin_close(struct shared_stdin *input)
{
    close_fd(&input->spool);
}
