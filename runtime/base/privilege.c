#include "base/privilege.h"

#include <errno.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/text.h"

#define MAX_LINKS 16
#define WRITABLE_BY_OTHERS (S_IWGRP | S_IWOTH)

/* A walk down a path, as the kernel makes it. */
struct descent {
    uid_t owner;
    int links;
    bool sticky; /* others can add names to the last folder, but not replace its folders */
    struct error *error;
};

bool privileged(void)
{
    return getauxval(AT_SECURE) != 0;
}

static enum guard expose(const struct descent *descent, const char *path, const char *why)
{
    error_format(descent->error, "%s %s", path, why);
    return PATH_EXPOSED;
}

static enum guard descend(struct descent *descent, const char *path);

/* A link in /proc leads wherever the caller has set it to. */
static enum guard follow_link(struct descent *descent, const char *path)
{
    size_t folder = (size_t)(basename(path) - path);
    struct buffer joined = {0};
    buffer_append(&joined, path, folder);
    char *target = buffer_extend(&joined, PATH_MAX);
    enum guard guard = !target || text_starts_with(path, "/proc/") || ++descent->links > MAX_LINKS
                            || readlink(path, target, PATH_MAX - 1) < 0
                         ? expose(descent, path, "is a link that cannot be relied on")
                         : descend(descent, *target == '/' ? target : joined.data);
    buffer_free(&joined);
    return guard;
}

static enum guard step(struct descent *descent, const char *path)
{
    struct stat status;
    if (lstat(path, &status) != 0) {
        if (errno != ENOENT || text_ends_with(path, "/.."))
            return expose(descent, path, "cannot be examined");
        error_format(descent->error, "%s could be created by others", path);
        return descent->sticky ? PATH_UP_FOR_GRABS : PATH_GUARDED;
    }
    if (descent->sticky && !S_ISDIR(status.st_mode))
        return expose(descent, path, "lies in a folder that others can write to");
    if (S_ISLNK(status.st_mode))
        return follow_link(descent, path);
    if (status.st_uid != 0 && status.st_uid != descent->owner)
        return expose(descent, path, "belongs to another user");

    bool writable = status.st_mode & WRITABLE_BY_OTHERS;
    descent->sticky = writable && S_ISDIR(status.st_mode) && status.st_mode & S_ISVTX;
    return writable && !descent->sticky ? expose(descent, path, "can be written to by others")
                                        : PATH_GUARDED;
}

static enum guard descend(struct descent *descent, const char *path)
{
    descent->sticky = false;
    enum guard guard = step(descent, "/");
    for (size_t end = strspn(path, "/"); guard == PATH_GUARDED && path[end];) {
        end += strcspn(path + end, "/");
        char *part = end < PATH_MAX ? strndup(path, end) : NULL;
        guard = part ? step(descent, part) : expose(descent, "the path", "is too long");
        free(part);
        end += strspn(path + end, "/");
    }
    return guard;
}

enum guard path_guard(const char *path, uid_t owner, struct error *error)
{
    struct descent descent = {.owner = owner, .error = error};
    if (*path != '/')
        return expose(&descent, path, "depends on the caller's working folder");
    enum guard guard = descend(&descent, path);
    return guard == PATH_GUARDED && descent.sticky
             ? expose(&descent, path, "can be written to by others")
             : guard;
}

/* The ids are those at start-up, whatever the program has made of them since. */
bool privilege_trusts(const char *path, struct error *error)
{
    uid_t user = (uid_t)getauxval(AT_EUID);
    uid_t owner = user == getauxval(AT_UID) ? 0 : user;
    struct error cause;
    return !privileged() || path_guard(path, owner, &cause) == PATH_GUARDED
        || error_set(error, "%s, so a privileged program must not use it", cause.text);
}

/* Through the system call, so that it needs no libcap. */
static bool exchange_capabilities(long call, const struct rights *rights)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    return syscall(call, &header, rights->capabilities) == 0;
}

/* These ids and the capabilities are each thread's own. An invalid id only asks. */
bool privilege_lower(struct rights *kept)
{
    if (!privileged())
        return true;
    if (!exchange_capabilities(SYS_capget, kept))
        return false;

    uid_t user = (uid_t)getauxval(AT_UID);
    gid_t group = (gid_t)getauxval(AT_GID);
    kept->group = (gid_t)setfsgid(group);
    kept->user = (uid_t)setfsuid(user);
    kept->lowered = true;

    struct rights none = *kept;
    none.capabilities[0].effective = none.capabilities[1].effective = 0;
    errno = EPERM;
    return exchange_capabilities(SYS_capset, &none) && (uid_t)setfsuid((uid_t)-1) == user
        && (gid_t)setfsgid((gid_t)-1) == group;
}

void privilege_restore(const struct rights *kept)
{
    if (!kept->lowered)
        return;
    int cause = errno;
    exchange_capabilities(SYS_capset, kept);
    setfsgid(kept->group);
    setfsuid(kept->user);
    /* Becoming root again has raised some that may have been down. */
    exchange_capabilities(SYS_capset, kept);
    errno = cause;
}
