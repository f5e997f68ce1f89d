/* Holds what the code assumes about calls and formats to every row of the API tables. */
#include <fnmatch.h>
#include <stdio.h>

#include "api/table.h"
#include "base/array.h"
#include "cuda/arrays.h"
#include "cuda/jit_options.h"
#include "format/recording/layout.h"
#include "unit.h"

#define EACH_FUNCTION(function) for (size_t cursor_ = 0; next_function(&cursor_, &(function));)

static bool next_function(size_t *cursor, const struct cupatch_function **function)
{
    for (struct api_row row; api_row_at((*cursor)++, &row);) {
        *function = row.function;
        if (!(row.function->flags & CUPATCH_UNKNOWN))
            return true;
    }
    return false;
}

static bool matches_any(const char *name, const char *const *globs)
{
    while (*globs && fnmatch(*globs, name, 0) != 0)
        globs++;
    return *globs != NULL;
}

static void the_recorder_passes_over_nothing_that_changes_state(void **state)
{
    (void)state;
    static const char *const changing[] = {"*Set*",  "*Create*", "*Destroy*", "*Alloc*",
                                           "*Free*", "*Launch*", "*Memcpy*",  "*Memset*",
                                           "*Map*",  "*Add*",    NULL};
    /* A kernel's attributes are read back when it is launched. */
    static const char *const harmless[] = {"cuFuncSetAttribute", "cuKernelSetAttribute", "cu*Get*",
                                           "cuCtxSetCurrent",    "cuTensorMap*",         "cuLink*",
                                           "cuUserObject*",      "cuCoredump*",          NULL};
    size_t inert = 0;
    const struct cupatch_function *function = NULL;
    EACH_FUNCTION (function) {
        if (function->api != CUPATCH_DRIVER_API || !has_trait(function, TRAIT_INERT))
            continue;
        inert++;
        if (matches_any(function->name, changing) && !matches_any(function->name, harmless))
            fail_msg("%s is passed over", function->symbol);
    }
    assert_true(inert > 100);
}

static void a_replayed_call_fits_its_record(void **state)
{
    (void)state;
    size_t replayed = 0;
    const struct cupatch_function *function = NULL;
    EACH_FUNCTION (function) {
        if (function->api != CUPATCH_DRIVER_API || !has_trait(function, TRAIT_REPLAYED))
            continue;
        replayed++;
        assert_true(function->parameter_count <= RECORD_MAX_ARGUMENTS);
        for (uint32_t i = 0; i < function->parameter_count; i++)
            assert_true(function->parameters[i].type->size <= sizeof(uint64_t));
    }
    assert_true(replayed > 100);
}

static bool has_word(const struct cupatch_function *function, enum role role)
{
    unsigned at = parameter_with(function, role);
    return at != NO_PARAMETER && function->parameters[at].type->size == sizeof(void *);
}

static bool lacks(const struct cupatch_function *function, enum role role)
{
    return parameter_with(function, role) == NO_PARAMETER;
}

static bool can_be_decoded(const struct cupatch_function *function)
{
    bool is_driver = function->api == CUPATCH_DRIVER_API;
    if (!lacks(function, ROLE_STREAM) && !has_word(function, ROLE_STREAM))
        return false;
    switch (work_kind_of(function)) {
    case CUPATCH_WORK_LAUNCH:
        return has_word(function, ROLE_KERNEL);
    case CUPATCH_WORK_GRAPH:
        return function->parameters[0].type->kind == CUPATCH_HANDLE;
    case CUPATCH_WORK_COPY:
        return !is_driver || !lacks(function, ROLE_SHAPE) || !lacks(function, ROLE_OPERATIONS)
            || (!lacks(function, ROLE_SOURCE) && !lacks(function, ROLE_DESTINATION)
                && !lacks(function, ROLE_SIZE));
    default:
        return !is_driver
            || (!lacks(function, ROLE_DESTINATION)
                && (!lacks(function, ROLE_SIZE) || !lacks(function, ROLE_WIDTH)));
    }
}

static void all_work_has_the_parameters_that_its_decoder_reads(void **state)
{
    (void)state;
    size_t count = 0;
    const struct cupatch_function *function = NULL;
    EACH_FUNCTION (function) {
        count += work_kind_of(function) != 0;
        if (work_kind_of(function) && !can_be_decoded(function))
            fail_msg("%s cannot be decoded", function->symbol);
    }
    assert_true(count > 100);
}

/* The bits for a pixel of a video format: its samples' size, and the 4:2:0, 4:2:2 or 4:4:4. */
static unsigned sampled(unsigned sample_bits, unsigned sampling)
{
    return sample_bits * (sampling == 420 ? 3 : sampling == 422 ? 4 : 6) / 2;
}

/* What a format's name says about an element with one channel. 0 if it is of no known family. */
static unsigned bits_by_name(const char *name)
{
    static const struct {
        const char *glob;
        unsigned bits;
    } fourccs[] = {
        {"BC[14]_*", 4},       {"BC*", 8},           {"HALF", 16},
        {"FLOAT", 32},         {"*_101010_2", 32},   {"*PACKED_444", 32},
        {"NV12", 12},          {"NV16", 16},         {"YUY2", 16},
        {"P01?", 24},          {"P21?", 32},         {"Y21?", 32},
        {"AYUV", 32},          {"Y410", 32},         {"Y416", 64},
        {"Y444_PLANAR8", 24},  {"YUV444_8bit*", 24}, {"Y444_PLANAR10", 48},
        {"YUV444_16bit*", 48},
    };
    for (size_t i = 0; i < COUNT_OF(fourccs); i++) {
        if (fnmatch(fourccs[i].glob, name, 0) == 0)
            return fourccs[i].bits;
    }
    const char *integer = strstr(name, "INT");
    unsigned bits = integer ? (unsigned)strtoul(integer + strlen("INT"), NULL, 10) : 0;
    unsigned sampling =
        integer == name + 1 ? (unsigned)strtoul(strrchr(name, '_') + 1, NULL, 10) : 0;
    return sampling ? sampled(bits, sampling) : bits;
}

static void every_array_format_has_the_size_that_its_name_says(void **state)
{
    (void)state;
    struct field_room room;
    const struct cupatch_type *formats =
        field_member(field_in_room(&room, "cuArray3DCreate_v2", 1), "Format").type;
    assert_true(formats->count > 60);
    for (const struct cupatch_member *format = formats->members;
         format < formats->members + formats->count; format++) {
        const char *name = format->name + strlen("CU_AD_FORMAT_");
        bool has_channels =
            matches_any(name, (const char *const[]){"*SIGNED_INT*", "HALF", "FLOAT", NULL});
        unsigned named = fnmatch("?NORM_INT*X?", name, 0) == 0 ? name[strlen(name) - 1] - '0' : 1;
        for (unsigned channels = 1; strcmp(name, "MAX") != 0 && channels <= 4; channels++) {
            uint64_t bits = array_element_bits((uint64_t)format->value, channels);
            if (bits != (uint64_t)bits_by_name(name) * (has_channels ? channels : named))
                fail_msg("%s has %u bits with %u channels", name, (unsigned)bits, channels);
        }
    }
}

static void every_jit_option_is_classed_and_all_numbers_fit_one_record(void **state)
{
    (void)state;
    struct field_room room;
    const struct cupatch_type *options = field_in_room(&room, "cuModuleLoadDataEx", 3).type;
    size_t numbers = 0;
    assert_true(options->count > 30);
    for (const struct cupatch_member *option = options->members;
         option < options->members + options->count; option++) {
        enum jit_effect effect = jit_option_effect((uint64_t)option->value);
        if (strcmp(option->name, "CU_JIT_NUM_OPTIONS") == 0)
            continue;
        bool is_pointer = matches_any(
            option->name, (const char *const[]){"*_NAMES", "*_ADDRESSES", "*_BUFFER", NULL});
        if (effect == JIT_UNKNOWN || (is_pointer && effect == JIT_NUMBER))
            fail_msg("%s needs a row in cuda/jit_options.c", option->name);
        numbers += effect == JIT_NUMBER;
    }
    assert_true(numbers <= RECORD_JIT_OPTIONS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_recorder_passes_over_nothing_that_changes_state),
        cmocka_unit_test(a_replayed_call_fits_its_record),
        cmocka_unit_test(all_work_has_the_parameters_that_its_decoder_reads),
        cmocka_unit_test(every_array_format_has_the_size_that_its_name_says),
        cmocka_unit_test(every_jit_option_is_classed_and_all_numbers_fit_one_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
