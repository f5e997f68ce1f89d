/* How the hooks library gets control: as each DSO of the process is about to be initialised. */
#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "attach/attach.h"
#include "base/lock.h"
#include "base/namespace.h"
#include "configure.h"
#include "dispatch/port.h"
#include "exec.h"
#include "format/manifest.h"
#include "settings/run.h"

static const struct runtime_note release
    __attribute__((used, section(RUNTIME_NOTE_SECTION), aligned(4))) = {
        sizeof release.name, sizeof release.text, 1, "cupatch", CUPATCH_VERSION};

static bool constructed;
static enum {
    NEW,
    FOLLOWING,
    DISABLED
} state;

/* Looks for a library of that API. A hook may call the driver before cudart has opened it. */
static void look_for(enum cupatch_api api)
{
    int kept = errno;
    process_update(AFTER_CONSTRUCTORS);
    if (api == CUPATCH_DRIVER_API && !library_next(NULL, api)) {
        if (!namespace_keep(dlopen("libcuda.so.1", RTLD_LAZY)))
            dlerror();
        process_update(AFTER_CONSTRUCTORS);
    }
    errno = kept;
}

static void stay_for_good(int scope)
{
    Dl_info self;
    if (dladdr(&state, &self))
        dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE | scope);
}

/* If dlopen brought this library, later DSOs must find it too. Only the program's namespace has a
 * global scope that can be joined. */
static void join_global_scope(void)
{
    static bool joined;
    if (joined)
        return;
    joined = true;
    if (!namespace_is_apart() && !process_has_cupatch_in_scope())
        stay_for_good(state == FOLLOWING ? RTLD_GLOBAL : RTLD_LOCAL);
}

static bool follow(void)
{
    if (state == NEW) {
        global_lock_guard_fork();
        port_on_doubt(look_for);
        state = configure_begin() ? FOLLOWING : DISABLED;
    }
    if (state == FOLLOWING)
        process_update(BEFORE_CONSTRUCTORS);
    return state == FOLLOWING;
}

/*
 * The start-up code that compilers link into every DSO calls this name, if it is defined, after
 * relocation and before the constructors. Wrapping dlopen would come after them, and would change
 * whose $ORIGIN it searches.
 */
__attribute__((visibility("default"))) void __gmon_start__(void) /* NOLINT */
{
    /* A DSO that does not need libc can be initialised before it. */
    if ((state == NEW && !environ) || !follow())
        return;
    if (constructed)
        join_global_scope();
    if (process_needs_hooks_at(__builtin_return_address(0)))
        configure_apply();
}

/*
 * A standalone program opens this library before any other has started. glibc crashes if the global
 * scope grows just then, which a hook's constructors could do too. So both wait for __gmon_start__.
 */
__attribute__((constructor)) static void start(void)
{
    int kept = errno;
    bool follows = follow();
    bool waits = process_unpacked_cupatch();
    constructed = true;
    if (namespace_is_apart() && process_needs_cupatch_for_good())
        stay_for_good(RTLD_LOCAL);
    if (!waits)
        join_global_scope();
    if (follows && run_joined())
        exec_pass_on_run();
    if (follows && !waits)
        configure_apply();
    errno = kept;
}
