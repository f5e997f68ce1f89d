/* For a test that is itself the program, on the test driver. */
#ifndef CUPATCH_TESTS_ON_TEST_DRIVER_H
#define CUPATCH_TESTS_ON_TEST_DRIVER_H

#include <dlfcn.h>

#include "base/lock.h"
#include "dispatch/binding.h"
#include "model/tool.h"
#include "unit.h"

/* A call as the program makes it: through its binding. */
#define CALL(name, ...) ((name##_type *)bound(#name))(__VA_ARGS__)
#define MUST(name, ...) assert_int_equal(CALL(name, __VA_ARGS__), 0)

static void *driver;
static struct library *library;

static cupatch_code unhooked(const char *symbol, const struct layer *layer)
{
    (void)layer;
    return (cupatch_code)dlsym(driver, symbol);
}

static cupatch_code bound(const char *symbol)
{
    const void *original = dlsym(driver, symbol);
    global_lock();
    cupatch_code thunk = binding_thunk(binding_get(library, symbol, original, false));
    global_unlock();
    return thunk;
}

static bool start_on_test_driver(const struct tool *const tools[TOOL_COUNT])
{
    driver = dlopen(TEST_DRIVER, RTLD_NOW);
    global_lock();
    library = library_load("libcuda.so.1", CUPATCH_DRIVER_API, 0);
    global_unlock();
    return driver && model_start(tools, unhooked);
}

#endif
