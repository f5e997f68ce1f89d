#include "unit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/table.h"
#include "api/values.h"

#define MAX_PARAMETERS 24
#define WORDS_PER_ARGUMENT 32
#define INVALID_VALUE 1
#define WILD 0x1000 /* an address that is never mapped */

#define AT(object) ((uintptr_t)(object))

/* Makes a call of CUDA 13.0 whose arguments each start with one of the given words. */
#define CALL(symbol, result, ...)                                                                  \
    make_call(api_find_symbol(symbol, 13000), result, (uint64_t[MAX_PARAMETERS]){__VA_ARGS__})

static uint64_t frame[MAX_PARAMETERS][WORDS_PER_ARGUMENT];
static struct buffer line;

static struct cupatch_call make_call(const struct cupatch_function *function, uint64_t result,
                                     const uint64_t words[MAX_PARAMETERS])
{
    static uint16_t offsets[MAX_PARAMETERS];
    memset(frame, 0, sizeof frame);
    for (size_t i = 0; i < MAX_PARAMETERS; i++) {
        frame[i][0] = words[i];
        offsets[i] = (uint16_t)(i * sizeof frame[0]);
    }
    return (struct cupatch_call){
        .function = function, .frame = frame, .offsets = offsets, .result = result};
}

static const char *printed(struct api_encoded_call encoded)
{
    buffer_truncate(&line, 0);
    api_print_call(&line, &encoded);
    return buffer_text(&line);
}

static const char *logged(struct cupatch_call call)
{
    unsigned char bytes[API_ENCODED_LIMIT];
    size_t size = api_encode(&call, bytes);
    return printed((struct api_encoded_call){call.function, bytes, size, call.result, true, NULL});
}

/* Compares with a text in which each @ stands for any address. */
static void expect(struct cupatch_call call, const char *wanted)
{
    const char *text = logged(call);
    for (const char *rest = wanted; *rest || *text; rest++) {
        if (*rest == '@' && strncmp(text, "0x", 2) == 0)
            text += strspn(text, "x0123456789abcdef");
        else if (*rest != *text++)
            fail_msg("\n   got %s\nwanted %s", buffer_text(&line), wanted);
    }
}

/* The end of a page that is followed by an unreadable one. */
static char *edge_of_memory(void)
{
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
    return pages + page;
}

static void scalars_print_as_the_source_has_them(void **state)
{
    (void)state;
    expect(CALL("cudaMemcpy", 0, 0xa0, 0, 64, 1),
           "cudaMemcpy(dst=0xa0, src=NULL, count=64, kind=cudaMemcpyHostToDevice) = cudaSuccess");
    expect(CALL("cudaMemcpy", 12345, 0, 0, 0, 77),
           "cudaMemcpy(dst=NULL, src=NULL, count=0, kind=77) = 12345");
    expect(CALL("cudaSetDevice", 0xdead00000065, 0xbeefffffffff),
           "cudaSetDevice(device=-1) = cudaErrorInvalidDevice");
    expect(CALL("cuMemsetD8Async", 0, 0x7f00, 0x1ff, 2, 0),
           "cuMemsetD8Async(dstDevice=0x7f00, uc=255, N=2, hStream=0) = CUDA_SUCCESS");
    expect(CALL("cuInit", 0, 16), "cuInit(Flags=0x10) = CUDA_SUCCESS");
    expect(CALL("cuParamSetf", 0, 0x10, 4, 0xbfc00000),
           "cuParamSetf(hfunc=0x10, offset=4, value=-1.5) = CUDA_SUCCESS");
}

static void outputs_show_only_after_success(void **state)
{
    (void)state;
    uint64_t pointer = 0x7f12a0000000;
    expect(CALL("cudaMalloc", 0, AT(&pointer), 4096),
           "cudaMalloc(devPtr=[0x7f12a0000000], size=4096) = cudaSuccess");
    expect(CALL("cudaMalloc", 2, AT(&pointer), 4096),
           "cudaMalloc(devPtr=@, size=4096) = cudaErrorMemoryAllocation");
    expect(CALL("cudaMemGetInfo", 0, 0, AT(&pointer)),
           "cudaMemGetInfo(free=NULL, total=[139717970493440]) = cudaSuccess");

    struct cupatch_call skipped = CALL("cudaMalloc", 0, WILD, 1);
    cupatch_skip(&skipped, 0);
    expect(skipped, "cudaMalloc(devPtr=0x1000, size=1) = cudaSuccess");
}

static void a_failed_call_shows_what_can_be_read_of_its_inputs(void **state)
{
    (void)state;
    expect(CALL("cuModuleLoad", 301, WILD, AT("a\"b\n\x1b.ptx")),
           "cuModuleLoad(module=0x1000, fname=\"a\\\"b\\n\\x1b.ptx\") = CUDA_ERROR_FILE_NOT_FOUND");
    expect(CALL("cuModuleLoad", INVALID_VALUE, 0, WILD),
           "cuModuleLoad(module=NULL, fname=0x1000) = CUDA_ERROR_INVALID_VALUE");
    char *edge = edge_of_memory();
    memset(edge - 2, 'a', 2);
    expect(CALL("cuModuleLoad", INVALID_VALUE, 0, AT(edge - 2)),
           "cuModuleLoad(module=NULL, fname=\"aa\"...) = CUDA_ERROR_INVALID_VALUE");
}

static void a_struct_that_is_shorter_than_ours_does_not_fault(void **state)
{
    (void)state;
    uint64_t *width = (uint64_t *)edge_of_memory() - 1;
    *width = 640;
    expect(CALL("cuArrayCreate_v2", 0, 0, AT(width)),
           "cuArrayCreate_v2(pHandle=NULL, pAllocateArray={Width=640, ...}) = CUDA_SUCCESS");
}

static void strings_are_bounded(void **state)
{
    (void)state;
    const char unterminated[4] = {'H', '1', '0', '0'};
    expect(CALL("cuDeviceGetName", 0, AT(unterminated), 4, 0),
           "cuDeviceGetName(name=[\"H100\"], len=4, dev=0) = CUDA_SUCCESS");
    const char *name = "add";
    expect(CALL("cuFuncGetName", 0, AT(&name), 0x10),
           "cuFuncGetName(name=[\"add\"], hfunc=0x10) = CUDA_SUCCESS");

    static char endless[3 * API_ENCODED_LIMIT];
    memset(endless, 'x', sizeof endless - 1);
    assert_non_null(strstr(logged(CALL("cuModuleLoad", 0, 0, AT(endless))), "xx\"...) = "));
    assert_in_range(line.size, 200, 700);
}

static void addresses_that_only_identify_are_not_followed(void **state)
{
    (void)state;
    expect(CALL("__cudaRegisterFunction", 0, WILD, WILD, WILD, AT("_Z3addv"), UINT32_MAX),
           "__cudaRegisterFunction(fatCubinHandle=0x1000, hostFun=0x1000, deviceFun=0x1000, "
           "deviceName=\"_Z3addv\", thread_limit=-1, tid=NULL, bid=NULL, bDim=NULL, gDim=NULL, "
           "wSize=NULL)");
}

static void arrays_go_by_their_counts(void **state)
{
    (void)state;
    int devices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    expect(CALL("cudaSetValidDevices", 0, AT(devices), 2),
           "cudaSetValidDevices(device_arr={0, 1}, len=2) = cudaSuccess");
    expect(CALL("cudaSetValidDevices", 0, AT(devices), 9),
           "cudaSetValidDevices(device_arr={0, 1, 2, 3, 4, 5, 6, 7, ...}, len=9) = cudaSuccess");
    expect(CALL("cudaSetValidDevices", 0, WILD, 0),
           "cudaSetValidDevices(device_arr={}, len=0) = cudaSuccess");
    uint64_t nodes[] = {0xa, 0xb, 0xc};
    uint64_t count = 2;
    expect(CALL("cuGraphGetNodes", 0, 0x10, AT(nodes), AT(&count)),
           "cuGraphGetNodes(hGraph=0x10, nodes=[0xa, 0xb], numNodes=[2]) = CUDA_SUCCESS");
}

static void structs_are_brief(void **state)
{
    (void)state;
    struct cupatch_call push = CALL("__cudaPushCallConfiguration", 0, 0);
    memcpy(frame[0], (uint32_t[]){4, 2, 1}, 3 * sizeof(uint32_t));
    expect(push, "__cudaPushCallConfiguration(gridDim=(4, 2, 1), blockDim=(0, 0, 0), sharedMem=0, "
                 "stream=0) = 0");

    uint64_t attributes[11] = {2, 0x7f00, [10] = 99 /* reserved */};
    expect(CALL("cudaPointerGetAttributes", 0, AT(attributes), 0x7f00),
           "cudaPointerGetAttributes(attributes=[{type=cudaMemoryTypeDevice, "
           "devicePointer=0x7f00}], ptr=0x7f00) = cudaSuccess");

    const char uuid[16] = "\xfe\x01";
    expect(CALL("cuDeviceGetUuid", 0, AT(uuid), 0),
           "cuDeviceGetUuid(uuid=[{bytes=0xfe010000000000000000000000000000}], dev=0) = "
           "CUDA_SUCCESS");

    static char properties[1008] = "A GPU";
    expect(CALL("cudaGetDeviceProperties", 0, AT(properties), 0),
           "cudaGetDeviceProperties(prop=[{name=\"A GPU\", ...}], device=0) = cudaSuccess");
}

static void a_union_shows_the_member_that_its_enum_names(void **state)
{
    (void)state;
    uint32_t value[16] = {2, 1, 1};
    expect(CALL("cuGraphKernelNodeSetAttribute", 0, 0x10, 4, AT(value)),
           "cuGraphKernelNodeSetAttribute(hNode=0x10, attr=CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, "
           "value={clusterDim={x=2, y=1, z=1}}) = CUDA_SUCCESS");
    expect(CALL("cuGraphKernelNodeSetAttribute", 0, 0x10, 999, AT(value)),
           "cuGraphKernelNodeSetAttribute(hNode=0x10, attr=999, value={...}) = CUDA_SUCCESS");

    uint64_t host_node[32] = {3, 0, 0xf0};
    expect(CALL("cudaGraphNodeSetParams", 0, 0x10, AT(host_node)),
           "cudaGraphNodeSetParams(node=0x10, nodeParams={type=cudaGraphNodeTypeHost, "
           "host={fn=0xf0}}) = cudaSuccess");

    /* Its id became the first member of an anonymous union in a later release. */
    expect(CALL("cudaMemAdvise", 0, 0x10, 1, 3, (uint64_t)5 << 32 | 1),
           "cudaMemAdvise(devPtr=0x10, count=1, advice=cudaMemAdviseSetPreferredLocation, "
           "location={type=cudaMemLocationTypeDevice, id=5}) = cudaSuccess");
}

static void results_need_not_be_error_codes(void **state)
{
    (void)state;
    expect(CALL("cudaGetErrorString", AT("out of memory"), 2),
           "cudaGetErrorString(error=cudaErrorMemoryAllocation) = \"out of memory\"");
    expect(CALL("__cudaRegisterFatBinary", 0x20, 0x10),
           "__cudaRegisterFatBinary(fatCubin=0x10) = 0x20");
    int description[] = {32, 0, 0, 0, 2};
    expect(CALL("cudaCreateChannelDesc", AT(description), 32, 0, 0, 0, 2),
           "cudaCreateChannelDesc(x=32, y=0, z=0, w=0, f=cudaChannelFormatKindFloat) = "
           "{x=32, f=cudaChannelFormatKindFloat}");
    assert_false(api_failed(api_find_symbol("__cudaRegisterFatBinary", 13000), 0x20));
    assert_true(api_failed(api_find_symbol("cudaStreamQuery", 13000), 600));
    expect(make_call(api_unknown(CUPATCH_DRIVER_API, "cuFoo"), 0, frame[0]), "cuFoo(...) = ?");
}

static void a_launch_reads_like_chevrons(void **state)
{
    (void)state;
    struct cupatch_launch launch = {
        .name = "add(float*, int)", .grid = {196, 1, 1}, .block = {256, 1, 1}};
    struct api_encoded_call call = {
        api_find_symbol("cudaLaunchKernel", 13000), NULL, 0, 0, true, &launch};
    assert_string_equal(printed(call),
                        "cudaLaunchKernel(add(float*, int)<<<196, 256>>>, stream=0) = cudaSuccess");
    launch = (struct cupatch_launch){.kernel = (void *)0x10,
                                     .grid = {2, 1, 3},
                                     .block = {8, 8, 1},
                                     .shared_bytes = 64,
                                     .stream = (void *)0x20};
    call.returned = false;
    assert_string_equal(printed(call),
                        "cudaLaunchKernel(0x10<<<(2, 1, 3), (8, 8, 1), 64>>>, stream=0x20) = ?");
    launch.name = "a\nb";
    assert_non_null(strstr(printed(call), "(a\\nb<<<"));
}

static void the_arguments_alone_are_a_prefix_and_a_encoding(void **state)
{
    (void)state;
    struct cupatch_call call = CALL("cuModuleLoad", 0, 0, AT("a.ptx"));
    unsigned char early[API_ENCODED_LIMIT];
    unsigned char late[API_ENCODED_LIMIT];
    size_t size = api_encode_arguments(&call, early);
    assert_in_range(size, 1, api_encode(&call, late) - 1);
    assert_memory_equal(early, late, size);
    struct api_encoded_call cut = {call.function, early, size - 1, 0, false, NULL};
    assert_string_equal(printed(cut), "cuModuleLoad(module=NULL, fname=?) = ?");
}

static void expect_one_short_line(const struct cupatch_function *function,
                                  const unsigned char *bytes, size_t size)
{
    /* A block of the exact size lets a sanitizer see any read beyond it. */
    unsigned char *exact = malloc(size + !size);
    memcpy(exact, bytes, size);
    printed((struct api_encoded_call){function, exact, size, 0, true, NULL});
    free(exact);
    assert_null(strchr(buffer_text(&line), '\n'));
    assert_in_range(line.size, strlen(function->symbol) + 2, 4 * API_ENCODED_LIMIT);
}

static void every_function_survives_wild_pointers_and_damaged_bytes(void **state)
{
    (void)state;
    unsigned seed = 1;
    static unsigned char noise[2 * API_ENCODED_LIMIT];
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (unsigned char)(rand_r(&seed) % 3 ? 0 : rand_r(&seed));

    struct api_row row;
    for (size_t i = 0; api_row_at(i / 4, &row); i++) {
        uint64_t words[MAX_PARAMETERS];
        for (size_t w = 0; w < MAX_PARAMETERS; w++)
            words[w] = rand_r(&seed) % 4 ? AT(noise + rand_r(&seed) % API_ENCODED_LIMIT) : WILD;
        struct cupatch_call call = make_call(row.function, 0, words);
        cupatch_skip(&call, INVALID_VALUE);
        unsigned char bytes[API_ENCODED_LIMIT];
        size_t size = api_encode(&call, bytes);
        assert_in_range(size, 0, API_ENCODED_LIMIT);
        expect_one_short_line(row.function, bytes, size);
        bytes[(size_t)rand_r(&seed) % (size + !size)] ^= (unsigned char)rand_r(&seed);
        expect_one_short_line(row.function, bytes, size);
        expect_one_short_line(row.function, bytes, (size_t)rand_r(&seed) % (size + 1));
    }
}

static void a_damaged_description_cannot_lead_astray(void **state)
{
    (void)state;
    struct cupatch_type loop = {.kind = CUPATCH_STRUCT, .size = 4, .count = 5};
    const struct cupatch_member fields[] = {
        {"before", &loop, -8, 0, -1}, {"after", &loop, 4, 0, -1}, {"untyped", NULL, 1, 0, -1},
        {NULL, &loop, 2, 0, -1},      {"a", &loop, 0, 0, 99},
    };
    loop.members = fields;
    struct cupatch_function function = {
        .symbol = "f", .parameter_count = 1, .parameters = &fields[4]};
    const unsigned char bytes[4] = {1};
    struct api_encoded_call call = {&function, bytes, sizeof bytes, 0, true, NULL};
    assert_string_equal(printed(call), "f(a={a={a={a={a={a={a={a={a={...}}}}}}}}}) = ?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_print_as_the_source_has_them),
        cmocka_unit_test(outputs_show_only_after_success),
        cmocka_unit_test(a_failed_call_shows_what_can_be_read_of_its_inputs),
        cmocka_unit_test(a_struct_that_is_shorter_than_ours_does_not_fault),
        cmocka_unit_test(strings_are_bounded),
        cmocka_unit_test(addresses_that_only_identify_are_not_followed),
        cmocka_unit_test(arrays_go_by_their_counts),
        cmocka_unit_test(structs_are_brief),
        cmocka_unit_test(a_union_shows_the_member_that_its_enum_names),
        cmocka_unit_test(results_need_not_be_error_codes),
        cmocka_unit_test(a_launch_reads_like_chevrons),
        cmocka_unit_test(the_arguments_alone_are_a_prefix_and_a_encoding),
        cmocka_unit_test(every_function_survives_wild_pointers_and_damaged_bytes),
        cmocka_unit_test(a_damaged_description_cannot_lead_astray),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
