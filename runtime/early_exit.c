#include "early_exit.h"

#include <alloca.h>
#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "attach/attach.h"

static void (*before)(void);

static void on_exit_now(int status)
{
    before();
    _exit(status);
}

static int on_execve(const char *path, char *const *words, char *const *variables)
{
    before();
    return execve(path, words, variables);
}

static int on_execvpe(const char *name, char *const *words, char *const *variables)
{
    before();
    return execvpe(name, words, variables);
}

static int on_fexecve(int fd, char *const *words, char *const *variables)
{
    before();
    return fexecve(fd, words, variables);
}

static int on_execv(const char *path, char *const *words)
{
    return on_execve(path, words, environ);
}

static int on_execvp(const char *name, char *const *words)
{
    return on_execvpe(name, words, environ);
}

/* The list is put on the stack, as libc does, since a child of vfork may not allocate. */
static int exec_list(__typeof__(on_execve) *exec, const char *path, char *first, va_list rest,
                     bool has_variables)
{
    va_list copy;
    size_t count = 1;
    va_copy(copy, rest);
    for (const char *word = first; word; word = va_arg(copy, char *))
        count++;
    va_end(copy);

    char **words = alloca(count * sizeof *words);
    for (size_t i = 0; i < count; i++)
        words[i] = i == 0 ? first : va_arg(rest, char *);
    return exec(path, words, has_variables ? va_arg(rest, char **) : environ);
}

#define EXEC_LIST(name, exec, has_variables)                                                       \
    static int name(const char *path, char *first, ...)                                            \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int result = exec_list(exec, path, first, rest, has_variables);                            \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }

EXEC_LIST(on_execl, on_execve, false)
EXEC_LIST(on_execle, on_execve, true)
EXEC_LIST(on_execlp, on_execvpe, false)

static void *find(const char *symbol)
{
    void *address = dlsym(RTLD_DEFAULT, symbol);
    if (!address)
        dlerror();
    return address;
}

void early_exit_watch(void (*callback)(void))
{
    static const struct import_substitute endings[] = {
        {"_exit", on_exit_now},
        {"_Exit", on_exit_now},
        {"execve", on_execve},
        {"execvpe", on_execvpe},
        {"execv", on_execv},
        {"execvp", on_execvp},
        {"fexecve", on_fexecve},
        {"execl", on_execl},
        {"execle", on_execle},
        {"execlp", on_execlp},
        {0},
    };
    before = callback;
    imports_substitute(endings);
    at_quick_exit(callback);

    /* A sanitizer keeps one callback, and a program that is under way may have set its own. */
    void (*set_callback)(void (*)(void)) = find("__sanitizer_set_death_callback");
    if (set_callback && process_started_with_cupatch())
        set_callback(callback);
}

/* Go exports this function from whatever it links with C. The program is the first object. */
bool early_exit_is_hidden(void)
{
    Dl_info unused;
    struct link_map *object = NULL;
    void *function = find("_cgo_topofstack");
    return function && dladdr1(function, &unused, (void **)&object, RTLD_DL_LINKMAP)
        && !object->l_prev;
}
