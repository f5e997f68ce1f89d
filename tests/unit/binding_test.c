/* What is asked for before a chain is built, when it is asked for in the middle of a first call. */
#include "base/lock.h"
#include "dispatch/binding.h"
#include "unit.h"

static int driver_preparations, chain_preparations;

static int function(unsigned flags)
{
    return (int)flags;
}

static void make_first_call(const char *symbol)
{
    global_lock();
    struct library *library = library_load("libcuda.so.1", CUPATCH_DRIVER_API, 0);
    struct binding *binding = binding_get(library, symbol, (const void *)function, false);
    global_unlock();
    struct frame frame = {.caller = NULL};
    binding_route(binding, 0, &frame);
    assert_non_null(binding->chains);
}

static void prepare_driver(void)
{
    driver_preparations++;
}

/* It does what another thread might, while the caller is in a preparation. */
static void start_the_model_meanwhile(const struct binding *binding, uint32_t floor)
{
    (void)binding;
    (void)floor;
    global_lock();
    if (chain_preparations++ == 0)
        bindings_before_driver(prepare_driver);
    global_unlock();
}

static void load_a_shim_meanwhile(const struct binding *binding, uint32_t floor)
{
    (void)binding;
    (void)floor;
    global_lock();
    if (chain_preparations++ == 0)
        bindings_before_chain(load_a_shim_meanwhile);
    global_unlock();
}

static void prepare_chains_with(void (*prepare)(const struct binding *binding, uint32_t floor))
{
    driver_preparations = chain_preparations = 0;
    global_lock();
    bindings_before_chain(prepare);
    global_unlock();
}

static void a_model_that_starts_during_a_first_call_finds_the_driver_before_it(void **state)
{
    (void)state;
    prepare_chains_with(start_the_model_meanwhile);
    make_first_call("cuInit");
    assert_int_equal(driver_preparations, 1);
}

static void a_shim_that_loads_during_a_first_call_is_offered_the_function(void **state)
{
    (void)state;
    prepare_chains_with(load_a_shim_meanwhile);
    make_first_call("cuCtxSetFlags");
    assert_int_equal(chain_preparations, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_that_starts_during_a_first_call_finds_the_driver_before_it),
        cmocka_unit_test(a_shim_that_loads_during_a_first_call_is_offered_the_function),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
