#include "tree/internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum move {
    MOVE_NONE, /* it was not made, or it went with its folder */
    MOVE_ADDED,
    MOVE_REPLACED,
    MOVE_FOLDER_KEPT,
};

struct move_paths {
    struct path staged, final, replaced;
};

static bool check_kinds(const char *output, const struct folder_listing *listing,
                        struct error *error)
{
    for (size_t i = 1; i < listing->count; i++) {
        struct stat status;
        struct path path = path_join(output, listing->items[i].name);
        bool is_folder = S_ISDIR(listing->items[i].status.st_mode);
        if (lstat(path.text, &status) == 0 && S_ISDIR(status.st_mode) != is_folder)
            return error_set(error, "%s: %s; remove it, or choose another output", path.text,
                             is_folder ? "not a folder, as the input's is"
                                       : "a folder, which the input's is not");
    }
    return true;
}

static bool is_closed_folder(mode_t mode)
{
    return S_ISDIR(mode) && (mode & S_IRWXU) != S_IRWXU;
}

/* Makes writable the output's folders that an earlier run left read-only, as the input's are. Any
 * other is read-only by the user's wish. */
static bool unlock_folders(struct staging *staging, const struct folder_listing *listing,
                           struct error *error)
{
    staging->old_modes = calloc(listing->count, sizeof *staging->old_modes);
    for (size_t i = 0; staging->old_modes && i < listing->count; i++) {
        struct stat status;
        struct path path = path_join(staging->output, listing->items[i].name);
        if (is_closed_folder(listing->items[i].status.st_mode) && stat(path.text, &status) == 0
            && is_closed_folder(status.st_mode)
            && chmod(path.text, (status.st_mode & ALLPERMS) | S_IRWXU) == 0)
            staging->old_modes[i] = status.st_mode;
    }
    return staging->old_modes || error_set(error, "out of memory");
}

static void relock_folders(struct staging *staging, const struct folder_listing *listing)
{
    for (size_t i = listing->count; staging->old_modes && i-- > 0;) {
        if (!staging->old_modes[i])
            continue;
        struct path path = path_join(staging->output, listing->items[i].name);
        chmod(path.text, staging->old_modes[i] & ALLPERMS);
    }
    free(staging->old_modes);
}

bool staging_open(struct staging *staging, const char *output, const struct folder_listing *listing,
                  struct error *error)
{
    struct stat status;
    staging->output = output;
    staging->output_exists = lstat(output, &status) == 0;
    if (staging->output_exists && !path_is_folder(output))
        return error_set(error, "%s: not a folder; give -o one, or a new name", output);
    if (staging->output_exists && !check_kinds(output, listing, error))
        return false;

    /* An output that exists may be a file system of its own. */
    struct path parent = path_folder(output);
    struct path hidden =
        path_join(staging->output_exists ? output : parent.text, STAGING_PREFIX "XXXXXX");
    interrupts_hold(&staging->interrupts);
    if (staging->output_exists && !unlock_folders(staging, listing, error))
        return false;
    if (!mkdtemp(hidden.text))
        return errno == ENOENT
                 ? error_set(error, "%s: its folder does not exist; create it first", output)
                 : error_set(error, "%s: cannot %s it: %m; choose another place with -o", output,
                             staging->output_exists ? "write in" : "create");
    staging->hidden = hidden;
    staging->tree = path_join(hidden.text, "tree");
    return true;
}

bool staging_may_go_on(const struct staging *staging, struct error *error)
{
    return !interrupts_pending(&staging->interrupts)
        || error_set(error, "%s: interrupted", staging->output);
}

static struct move_paths paths_of(const struct staging *staging,
                                  const struct folder_listing *listing, size_t index)
{
    char number[32];
    snprintf(number, sizeof number, "%zu", index);
    const char *name = listing->items[index].name;
    return (struct move_paths){path_join(staging->tree.text, name),
                               path_join(staging->output, name),
                               path_join(staging->hidden.text, number)};
}

static bool move_in(const struct move_paths *paths, enum move *move)
{
    struct stat status;
    if (lstat(paths->staged.text, &status) != 0)
        return errno == ENOENT;
    if (S_ISDIR(status.st_mode) && path_is_folder(paths->final.text)) {
        *move = MOVE_FOLDER_KEPT;
        return true;
    }
    if (lstat(paths->final.text, &status) != 0) {
        *move = rename(paths->staged.text, paths->final.text) == 0 ? MOVE_ADDED : MOVE_NONE;
        return *move == MOVE_ADDED;
    }
    /* With a second name for the old file, the first is never missing. */
    if (link(paths->final.text, paths->replaced.text) != 0
        && (S_ISDIR(status.st_mode) || rename(paths->final.text, paths->replaced.text) != 0))
        return false;
    *move = MOVE_REPLACED;
    return rename(paths->staged.text, paths->final.text) == 0;
}

static void move_back(const struct move_paths *paths, enum move move)
{
    if (move == MOVE_ADDED)
        rename(paths->final.text, paths->staged.text);
    if (move == MOVE_REPLACED)
        rename(paths->replaced.text, paths->final.text);
}

/* Gives read-only folders their modes, now that the owner no longer has to write to them. */
static void close_folders(const struct staging *staging, const struct folder_listing *listing,
                          const enum move *moves)
{
    for (size_t i = listing->count; i-- > 0;) {
        mode_t mode = listing->items[i].status.st_mode;
        if (is_closed_folder(mode) && moves[i] != MOVE_FOLDER_KEPT) {
            struct move_paths paths = paths_of(staging, listing, i);
            chmod(paths.final.text, mode & ALLPERMS);
        }
    }
}

bool staging_commit(struct staging *staging, const struct folder_listing *listing,
                    struct error *error)
{
    enum move *moves = calloc(listing->count, sizeof *moves);
    bool done = moves ? staging_may_go_on(staging, error) : error_set(error, "out of memory");
    size_t tried = 0;
    for (; done && tried < listing->count; tried++) {
        struct move_paths paths = paths_of(staging, listing, tried);
        done = move_in(&paths, &moves[tried])
            || error_set(error, "%s: cannot put it in its folder: %m", paths.final.text);
    }
    while (!done && tried-- > 0) {
        struct move_paths paths = paths_of(staging, listing, tried);
        move_back(&paths, moves[tried]);
    }
    if (done)
        close_folders(staging, listing, moves);
    free(moves);
    return done;
}

void staging_close(struct staging *staging, const struct folder_listing *listing)
{
    if (staging->hidden.text[0])
        path_remove_folder(staging->hidden.text);
    relock_folders(staging, listing);
    interrupts_release(&staging->interrupts);
}
