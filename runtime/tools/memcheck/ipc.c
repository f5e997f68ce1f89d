/*
 * A handle names a socket of the process that made it, and has a key that nobody can guess. A
 * thread there gives the memory's file descriptor to whoever has the key, and is the same user.
 */
#include "tools/memcheck/memcheck.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/io.h"
#include "base/signals.h"

#define MAGIC "cupatch1"
#define PATIENCE_SECONDS 10

struct ipc_handle {
    char magic[sizeof MAGIC - 1];
    uint64_t server;
    struct ipc_request {
        uint64_t key, address;
    } request;
    uint64_t mapped_bytes, offset, bytes;
};

_Static_assert(sizeof(struct ipc_handle) <= sizeof(CUipcMemHandle), "");

/* With the lock. */
static uint64_t own_server;
static int listener = -1;

static uint64_t random_key(void)
{
    uint64_t key = 0;
    int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        key = read(fd, &key, sizeof key) == sizeof key ? key : 0;
        close(fd);
    }
    return key;
}

/* It is abstract, so it leaves no file. */
static struct sockaddr_un address_of(uint64_t server)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "cupatch-%" PRIx64, server);
    return address;
}

/* Sends the descriptor, or with -1 receives one. Gives it, or -1. */
static int pass_descriptor(int connection, int fd)
{
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE(sizeof fd)];
    } control = {.head = {.cmsg_len = CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec byte = {&(char){0}, 1};
    struct msghdr letter = {.msg_iov = &byte, 1, &control, sizeof control};
    memcpy(CMSG_DATA(&control.head), &fd, sizeof fd);
    if (fd >= 0)
        return sendmsg(connection, &letter, MSG_NOSIGNAL) == 1 ? fd : -1;
    if (recvmsg(connection, &letter, MSG_CMSG_CLOEXEC) == 1 && letter.msg_controllen > 0)
        memcpy(&fd, CMSG_DATA(&control.head), sizeof fd);
    return fd;
}

static void limit_waits(int connection)
{
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = PATIENCE_SECONDS},
               sizeof(struct timeval));
}

/* ---- The process that has the memory ---- */

static void serve_one(int connection)
{
    struct ipc_request request;
    struct ucred peer;
    int fd = -1;
    limit_waits(connection);
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0
        || peer.uid != geteuid() || recv(connection, &request, sizeof request, 0) != sizeof request)
        return;
    lock_take(&memcheck_lock);
    const struct guard *guard = guard_holding(request.address);
    if (guard && guard->export_key && guard->export_key == request.key)
        cuda.cuMemExportToShareableHandle(&fd, guard->physical,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    lock_release(&memcheck_lock);
    if (fd >= 0) {
        pass_descriptor(connection, fd);
        close(fd);
    }
}

static void *serve(void *unused)
{
    pthread_setname_np(pthread_self(), "cupatch-ipc");
    for (;;) {
        int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection < 0 && errno != EINTR && errno != ECONNABORTED)
            return unused;
        if (connection >= 0) {
            serve_one(connection);
            close(connection);
        }
    }
}

/* With the lock. */
static bool start_serving(void)
{
    if (own_server)
        return true;
    HOLD_SIGNALS; /* the new thread keeps them blocked */
    uint64_t server = random_key();
    struct sockaddr_un address = address_of(server);
    pthread_t thread = 0;
    listener = fd_move_aside(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!server || bind(listener, (struct sockaddr *)&address, sizeof address) != 0
        || listen(listener, SOMAXCONN) != 0 || pthread_create(&thread, NULL, serve, NULL) != 0) {
        ipc_after_fork();
        return false;
    }
    pthread_detach(thread);
    own_server = server;
    return true;
}

static void give_handle(struct cupatch_call *call)
{
    CUipcMemHandle *out = pointer_argument(call, 0);
    lock_take(&memcheck_lock);
    struct guard *guard = out ? guard_holding(number_argument(call, 1)) : NULL;
    bool is_own = guard && (!guard->is_shared || guard->given.address != guard->region.address);
    if (is_own && !guard->is_shared && !guard->export_key && start_serving())
        guard->export_key = random_key();
    bool is_given = is_own && guard->export_key;
    if (is_given) {
        struct ipc_handle handle = {MAGIC,
                                    own_server,
                                    {guard->export_key, guard->given.address},
                                    guard->mapped.size,
                                    guard->given.address - guard->mapped.address,
                                    guard->given.size};
        memcpy(memset(out, 0, sizeof *out), &handle, sizeof handle);
    }
    lock_release(&memcheck_lock);
    if (is_own && !is_given)
        message(
            "CUPATCH_MEMCHECK: %s fails, since that allocation cannot be shared as it is placed",
            call->function->name);
    if (is_own)
        cupatch_skip(call, is_given ? 0 : CUDA_ERROR_NOT_SUPPORTED);
}

/* ---- The process that opens it ---- */

static bool fetch(const struct ipc_handle *handle, uint64_t *physical)
{
    struct sockaddr_un address = address_of(handle->server);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0)
        return false;
    HOLD_SIGNALS;
    limit_waits(connection);
    int fd = connect(connection, (struct sockaddr *)&address, sizeof address) == 0
                  && send(connection, &handle->request, sizeof handle->request, MSG_NOSIGNAL) > 0
               ? pass_descriptor(connection, -1)
               : -1;
    close(connection);
    if (fd < 0)
        return false;
    int status = cuda.cuMemImportFromShareableHandle(physical, (void *)(intptr_t)fd,
                                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    return status == 0;
}

static int open_handle(const struct ipc_handle *handle, uint64_t *address)
{
    struct context *context = context_of_thread();
    if (!context || handle->server == own_server)
        return CUDA_ERROR_INVALID_CONTEXT;
    struct guard *guard = malloc(sizeof *guard);
    if (!guard)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *guard = (struct guard){.given.size = handle->bytes,
                            .device = context->device,
                            .state = GUARD_IMPORTED,
                            .table = edge_table_of(context->host),
                            .place = NO_PLACE,
                            .allocated = stack_here()};
    bool is_fetched = address && fetch(handle, &guard->physical);
    if (!is_fetched || !placement_map(guard, handle->mapped_bytes, handle->offset)) {
        if (is_fetched)
            cuda.cuMemRelease(guard->physical);
        free(guard);
        return CUDA_ERROR_INVALID_VALUE;
    }
    *address = guard->given.address;
    lock_take(&memcheck_lock);
    bool is_known = guard_add(guard);
    bool is_checked = is_known && guard->table && edges_take_place(guard->table, guard);
    lock_release(&memcheck_lock);
    if (is_checked && edges_enter(guard, guard->table->stream) == 0)
        cuda.cuStreamSynchronize(guard->table->stream);
    if (!is_known)
        free(guard);
    return 0;
}

static void close_handle(struct cupatch_call *call)
{
    uint64_t address = number_argument(call, 0);
    lock_take(&memcheck_lock);
    const struct guard *guard = guard_holding(address);
    bool is_own = guard && guard->state == GUARD_IMPORTED;
    lock_release(&memcheck_lock);
    if (is_own)
        cupatch_skip(call, retire_import(address));
}

void ipc_answer(struct cupatch_call *call)
{
    struct ipc_handle handle;
    if (has_trait(call->function, TRAIT_DESTROYS)) {
        close_handle(call);
    } else if (!has_trait(call->function, TRAIT_CREATES)) {
        give_handle(call);
    } else {
        memcpy(&handle, cupatch_argument(call, 1), sizeof handle);
        if (memcmp(handle.magic, MAGIC, sizeof handle.magic) == 0)
            cupatch_skip(call, open_handle(&handle, pointer_argument(call, 0)));
    }
}

void ipc_after_fork(void)
{
    if (listener >= 0)
        close(listener);
    listener = -1;
    own_server = 0;
}
