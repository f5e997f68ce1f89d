#include "files/paths.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

static bool add(struct folder_listing *listing, const char *name, const struct stat *status,
                struct error *error)
{
    char *copy = strdup(name);
    if (copy && array_push(listing, {copy, *status}))
        return true;
    free(copy);
    return error_set(error, "out of memory");
}

/* A file's name is compared first: its hard links are other items, and files are many. */
static bool is_among(const char *name, const struct stat *status, const char *const *paths)
{
    struct stat other;
    for (; *paths; paths++)
        if ((!S_ISREG(status->st_mode) || strcmp(path_name(name), path_name(*paths)) == 0)
            && lstat(*paths, &other) == 0 && same_file(status, &other))
            return true;
    return false;
}

static bool add_child(struct folder_listing *listing, const char *top, const char *name,
                      const char *const *except, struct error *error)
{
    struct stat status;
    struct path path = path_join(top, name);
    if (!*name || !*path.text)
        return error_set(error, "%s: a path in it is too long", top);
    if (lstat(path.text, &status) != 0)
        return error_set(error, "%s: cannot read it: %m", path.text);
    return is_among(name, &status, except) || add(listing, name, &status, error);
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static bool add_children(struct folder_listing *listing, const char *top, const char *folder,
                         const char *const *except, struct error *error)
{
    struct dirent **entries = NULL;
    struct path path = path_join(top, folder);
    int count = scandir(path.text, &entries, is_child, alphasort);
    bool done = count >= 0 || error_set(error, "%s: cannot read it: %m", path.text);
    for (int i = 0; i < count; i++) {
        done = done
            && add_child(listing, top, path_join(folder, entries[i]->d_name).text, except, error);
        free(entries[i]);
    }
    free(entries);
    return done;
}

bool listing_read(struct folder_listing *listing, const char *top, const char *const *except,
                  struct error *error)
{
    struct stat status;
    if (stat(top, &status) != 0)
        return error_set(error, "%s: cannot read it: %m", top);
    bool done = add(listing, ".", &status, error);
    for (size_t i = 0; done && i < listing->count; i++)
        if (S_ISDIR(listing->items[i].status.st_mode))
            done = add_children(listing, top, listing->items[i].name, except, error);
    return done;
}

void listing_free(struct folder_listing *listing)
{
    ARRAY_EACH (item, listing)
        free(item->name);
    array_free(listing);
}
