#include "unit.h"

#include <pthread.h>
#include <string.h>

#include "api/table.h"
#include "api/values.h"
#include "base/buffer.h"

static const struct cupatch_member *member_named(const struct cupatch_member *members, size_t count,
                                                 const char *name)
{
    size_t i = 0;
    while (i < count && strcmp(members[i].name, name) != 0)
        i++;
    assert_in_range(i, 0, count - 1);
    return &members[i];
}

static const struct cupatch_function *function_of(const char *symbol, int version)
{
    const struct cupatch_function *function = api_find_symbol(symbol, version);
    assert_non_null(function);
    return function;
}

static const struct cupatch_member *parameter_of(const char *symbol, const char *name)
{
    const struct cupatch_function *function = function_of(symbol, 13000);
    return member_named(function->parameters, function->parameter_count, name);
}

static void *describe_every_row(void *checksum)
{
    struct api_row row;
    for (size_t i = 0; api_row_at(i, &row); i++)
        *(uintptr_t *)checksum += (uintptr_t)row.function * (i + 1);
    return NULL;
}

/* It runs first, while no description has been made. */
static void racing_threads_get_the_same_descriptions(void **state)
{
    (void)state;
    pthread_t threads[4];
    uintptr_t checksums[COUNT_OF(threads)] = {0};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, describe_every_row, &checksums[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(checksums[i], checksums[0]);
    }
}

static void names_are_sorted_into_apis_by_their_spelling(void **state)
{
    (void)state;
    assert_int_equal(api_of_name("cuNotInventedYet"), CUPATCH_DRIVER_API);
    assert_int_equal(api_of_name("nvrtcVersion"), CUPATCH_NVRTC_API);
    assert_int_equal(api_of_name("cudaMalloc"), CUPATCH_RUNTIME_API);
    assert_int_equal(api_of_name("__cudaRegisterVar"), CUPATCH_RUNTIME_API);
    const char *others[] = {"", "cu", "cuda", "cudnnCreate", "curl_easy_init", "__cudart123"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_int_equal(api_of_name(others[i]), 0);
}

static void a_name_loses_only_version_and_stream_suffixes(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"cuMemcpyHtoD_v2_ptds", "cuMemcpyHtoD"}, {"cuFoo_v12", "cuFoo"}, {"cuFoo_ptsz", "cuFoo"},
        {"cuMemsetD32", "cuMemsetD32"},           {"cuFoo_v", "cuFoo_v"}, {"", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(api_name_length(cases[i][0]), strlen(cases[i][1]));
}

static void a_runtime_symbol_is_described_as_its_release_has_it(void **state)
{
    (void)state;
    assert_int_equal(function_of("cudaGraphInstantiate", 11080)->parameter_count, 5);
    assert_int_equal(function_of("cudaGraphInstantiate", 12000)->parameter_count, 3);
    assert_int_equal(function_of("cudaMemAdvise", 12090)->parameters[3].type->kind, CUPATCH_SIGNED);
    assert_int_equal(function_of("cudaMemAdvise", 13000)->parameters[3].type->kind, CUPATCH_STRUCT);
    assert_null(api_find_symbol("cudaMemAdvise_v2", 13000));
    assert_null(api_find_symbol("cudaMallo", 13000));
    assert_null(api_find_symbol("zzz", 13000));
    assert_true(api_has_symbol("cudaMemAdvise_v2"));
    assert_false(api_has_symbol("cudaMallo"));
}

static void a_release_that_the_tables_lack_borrows_within_its_major_version(void **state)
{
    (void)state;
    const char *changed_in_11_8 = "cudaCreateTextureObject";
    assert_ptr_equal(function_of(changed_in_11_8, 11010), function_of(changed_in_11_8, 11070));
    assert_ptr_not_equal(function_of(changed_in_11_8, 11010), function_of(changed_in_11_8, 11080));
    int newest = api_newest_version();
    assert_ptr_equal(function_of("cudaMalloc", newest + 10), function_of("cudaMalloc", newest));
    assert_null(api_find_symbol("cudaMalloc", newest + 1000));
    assert_null(api_find_symbol("cudaMalloc", 10020));
    assert_ptr_equal(function_of("cuInit", 0), function_of("cuInit", newest + 1000));
}

static void the_resolver_goes_by_name_version_and_stream(void **state)
{
    (void)state;
    const struct {
        const char *name;
        int version;
        bool per_thread;
        const char *symbol;
    } cases[] = {
        {"cuMemAlloc", 3010, false, "cuMemAlloc"},
        {"cuMemAlloc", 3020, true, "cuMemAlloc_v2"},
        {"cuMemcpyHtoD", 6050, true, "cuMemcpyHtoD_v2"},
        {"cuMemcpyHtoD", 7000, true, "cuMemcpyHtoD_v2_ptds"},
        {"cuMemcpyHtoD", 7000, false, "cuMemcpyHtoD_v2"},
        {"cuCtxCreate", 11040, false, "cuCtxCreate_v3"},
        {"cuCtxSynchronize", 12090, false, "cuCtxSynchronize"},
        {"cuCtxSynchronize", 13000, false, "cuCtxSynchronize_v2"},
        {"cuStreamGetCaptureInfo", 12020, true, "cuStreamGetCaptureInfo_v2_ptsz"},
        {"cuGLMapBufferObject", 12000, true, "cuGLMapBufferObject_v2_ptds"},
        {"cuProfilerStart", 12000, false, "cuProfilerStart"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ptr_equal(api_find_resolved(cases[i].name, cases[i].version, cases[i].per_thread),
                         function_of(cases[i].symbol, 0));
    }
    assert_null(api_find_resolved("cuLaunchKernelEx", 11050, true));
    assert_null(api_find_resolved("cuMemAlloc_v2", 13000, false));
    assert_null(api_find_resolved("", 13000, false));
}

static void signatures_are_equal_where_one_hook_fits_both(void **state)
{
    (void)state;
    const struct {
        const char *symbols[2];
        int versions[2];
        bool equal;
    } cases[] = {
        {{"cuLaunchKernel", "cuLaunchKernel_ptsz"}, {0, 0}, true},
        {{"cuStreamDestroy", "cuStreamDestroy_v2"}, {0, 0}, true},
        {{"cuMemAlloc", "cuMemAlloc_v2"}, {0, 0}, false},
        {{"cuMemcpy2D", "cuMemcpy2D_v2"}, {0, 0}, false},
        {{"cudaMalloc", "cudaMalloc"}, {11010, 13020}, true},
        {{"cudaMemAdvise_v2", "cudaMemAdvise"}, {12090, 13000}, true},
        {{"cudaMemAdvise", "cudaMemAdvise"}, {12090, 13000}, false},
        {{"cudaGetDeviceProperties_v2", "cudaGetDeviceProperties_v2"}, {12000, 12090}, true},
        {{"cudaGetDeviceProperties_v2", "cudaGetDeviceProperties"}, {12090, 13000}, false},
        {{"cudaLaunchKernelExC", "cudaLaunchKernelExC_ptsz"}, {11080, 13020}, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint32_t first = function_of(cases[i].symbols[0], cases[i].versions[0])->signature;
        uint32_t second = function_of(cases[i].symbols[1], cases[i].versions[1])->signature;
        assert_int_equal(first == second, cases[i].equal);
    }
}

static void notes_reach_the_descriptions(void **state)
{
    (void)state;
    assert_int_equal(function_of("__cudaLaunchKernel_ptsz", 12000)->flags,
                     CUPATCH_HELPER | CUPATCH_LAUNCH | CUPATCH_PER_THREAD);
    assert_int_equal(function_of("cuLaunchKernelEx", 0)->flags, CUPATCH_LAUNCH);
    assert_int_equal(function_of("cuLaunchHostFunc", 0)->flags, 0);
    assert_int_equal(function_of("__cudaRegisterFunction", 13000)->flags, 0);
    assert_int_equal(parameter_of("__cudaRegisterFunction", "hostFun")->type->kind,
                     CUPATCH_POINTER);
    assert_int_equal(parameter_of("cuMemFree_v2", "dptr")->type->kind, CUPATCH_ADDRESS);
    assert_int_equal(parameter_of("cuTexObjectDestroy", "texObject")->type->kind, CUPATCH_HANDLE);
    assert_int_equal(parameter_of("cuGraphGetNodes", "numNodes")->direction,
                     CUPATCH_IN | CUPATCH_OUT);
    assert_int_equal(parameter_of("cuGraphGetNodes", "nodes")->length, 2);
}

static void an_error_type_knows_the_values_of_every_release(void **state)
{
    (void)state;
    const struct cupatch_type *type = api_error_type(CUPATCH_RUNTIME_API);
    assert_ptr_equal(type, function_of("cudaMalloc", 11070)->result);
    assert_int_equal(member_named(type->members, type->count, "cudaErrorContained")->value, 226);
    assert_ptr_equal(api_error_type(CUPATCH_DRIVER_API), function_of("cuInit", 0)->result);
}

static void an_unknown_symbol_gets_one_lasting_stand_in(void **state)
{
    (void)state;
    char symbol[] = "cuNew_v2_ptsz";
    const struct cupatch_function *function = api_unknown(CUPATCH_DRIVER_API, symbol);
    memset(symbol, 0, sizeof symbol);
    assert_string_equal(function->symbol, "cuNew_v2_ptsz");
    assert_string_equal(function->name, "cuNew");
    assert_int_equal(function->flags, CUPATCH_UNKNOWN | CUPATCH_PER_THREAD);
    assert_ptr_equal(function, api_unknown(CUPATCH_DRIVER_API, "cuNew_v2_ptsz"));
    assert_int_not_equal(function->id, api_unknown(CUPATCH_DRIVER_API, "cuOther")->id);
    assert_ptr_equal(function_of("__cudaGetProcAddress", 13000),
                     api_unknown(CUPATCH_RUNTIME_API, "__cudaGetProcAddress"));
}

static void check_parameters(const struct cupatch_function *function)
{
    size_t total = 0;
    for (size_t i = 0; i < function->parameter_count; i++) {
        const struct cupatch_member *parameter = &function->parameters[i];
        total += parameter->type->size;
        assert_true(parameter->name[0] && parameter->type->size > 0);
        if (parameter->direction)
            assert_true(parameter->type->target->size > 0);
        if (parameter->length < 0)
            continue;
        const struct cupatch_type *count = function->parameters[parameter->length].type;
        assert_in_range((count->target ? count->target : count)->kind, CUPATCH_SIGNED,
                        CUPATCH_UNSIGNED);
    }
    assert_in_range(total, 0, API_ENCODED_LIMIT / 2);
}

static void every_row_is_found_and_well_formed(void **state)
{
    (void)state;
    static const struct cupatch_function *owner_of_id[4096];
    size_t symbols = 0;
    struct api_row row;
    for (size_t i = 0; api_row_at(i, &row); i++) {
        const struct cupatch_function *function = row.function;
        assert_ptr_equal(function, api_find_symbol(function->symbol, row.first_version));
        assert_ptr_equal(function, api_find_symbol(function->symbol, row.last_version));
        assert_int_equal(function->api, api_of_name(function->symbol));
        assert_int_equal(strlen(function->name), api_name_length(function->symbol));
        assert_int_equal(function->signature == 0, (function->flags & CUPATCH_UNKNOWN) != 0);
        assert_in_range(function->id, 0, COUNT_OF(owner_of_id) - 1);
        assert_true(!owner_of_id[function->id] || owner_of_id[function->id] == function);
        owner_of_id[function->id] = function;
        if (function->result && function->result->kind == CUPATCH_ENUM)
            assert_ptr_equal(function->result, api_error_type(function->api));
        check_parameters(function);
        if (symbols == 0 || strcmp(api_symbol_at(symbols - 1), function->symbol) < 0)
            symbols++;
        assert_string_equal(api_symbol_at(symbols - 1), function->symbol);
    }
    assert_int_equal(symbols, api_symbol_count());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(racing_threads_get_the_same_descriptions),
        cmocka_unit_test(names_are_sorted_into_apis_by_their_spelling),
        cmocka_unit_test(a_name_loses_only_version_and_stream_suffixes),
        cmocka_unit_test(a_runtime_symbol_is_described_as_its_release_has_it),
        cmocka_unit_test(a_release_that_the_tables_lack_borrows_within_its_major_version),
        cmocka_unit_test(the_resolver_goes_by_name_version_and_stream),
        cmocka_unit_test(signatures_are_equal_where_one_hook_fits_both),
        cmocka_unit_test(notes_reach_the_descriptions),
        cmocka_unit_test(an_error_type_knows_the_values_of_every_release),
        cmocka_unit_test(an_unknown_symbol_gets_one_lasting_stand_in),
        cmocka_unit_test(every_row_is_found_and_well_formed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
