#include "replay/extract/internal.h"

#include <string.h>

#include "cubin/device_image.h"

#include "base/demangle.h"

/* The driver may make the heap larger than a small limit. */
#define LEAST_HEAP ((size_t)8 << 20)

static const char probe_text[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".extern .func (.param .b64 block) malloc(.param .b64 size);\n"
    ".extern .func free(.param .b64 block);\n"
    ".visible .entry cupatch_find_heap(.param .u64 to, .param .u64 size)\n"
    "{\n"
    "    .reg .u64 %to, %size, %block;\n"
    "    ld.param.u64 %to, [to];\n"
    "    ld.param.u64 %size, [size];\n"
    "    {\n"
    "        .param .b64 asked, given;\n"
    "        st.param.b64 [asked], %size;\n"
    "        call.uni (given), malloc, (asked);\n"
    "        ld.param.b64 %block, [given];\n"
    "    }\n"
    "    st.global.u64 [%to], %block;\n"
    "    {\n"
    "        .param .b64 freed;\n"
    "        st.param.b64 [freed], %block;\n"
    "        call.uni free, (freed);\n"
    "    }\n"
    "    ret;\n"
    "}\n";

static struct map names;      /* interned */
static struct map allocating; /* the kernels that can reach malloc or free, by such a name */
static const char *user;      /* the first of them that has run */
static struct range heap;     /* which holds it, with room to spare; empty until it is sought */
static bool found, said;

/* Code that cannot be read here, the driver has already accepted. It is taken not to allocate. */
static bool learn_module(struct replay *replay, const struct record *record)
{
    struct device_kernels kernels = {0};
    struct device_image image;
    struct buffer code = {0};
    struct error unread;
    if (!recording_load(replay->reader, record, record->module.size, &replay->data, replay->error))
        return false;
    struct device_code stored = {replay->data.data, replay->data.size};
    bool done = true;
    if (device_image_choose(stored, replay->architecture, &image, &unread)
        && device_image_unpack(&image, &code, &unread) && device_code_allocates(image.kind, &code)
        && device_kernels_read(&kernels, image.kind, &code, &unread)) {
        ARRAY_EACH (kernel, &kernels.list) {
            const char *name = kernel->allocates ? map_intern(&names, kernel->name) : NULL;
            done &= !kernel->allocates || (name && map_put(&allocating, (uintptr_t)name, &names));
        }
    }
    device_kernels_free(&kernels);
    buffer_free(&code);
    return done || error_set(replay->error, "out of memory");
}

static void note_launch(const char *name)
{
    if (!user && map_table_of(&allocating)
        && map_get(&allocating, (uintptr_t)map_intern(&names, name)))
        user = name;
}

bool heap_follow(struct replay *replay, const struct record *record)
{
    const uint32_t *in_graph = (const void *)record->bytes;
    for (uint64_t i = 0; i < launches_in(record); i++)
        note_launch(record->type == RECORD_LAUNCH
                        ? index_kernel_name(replay->index, record->launch.kernel)
                        : index_name(replay->index, in_graph[i]));
    return record->type != RECORD_MODULE || learn_module(replay, record);
}

/* Gives 0 if the heap is full, or if the driver may not compile PTX. */
static uint64_t some_block(struct replay *replay)
{
    void *module = NULL;
    void *function = NULL;
    uint64_t to = 0;
    uint64_t size = 1;
    uint64_t block = 0;
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, .hStream = replay->context->copy_stream};
    if (drive(cuModuleLoadData, &module, probe_text) != 0)
        return 0;
    if (drive(cuModuleGetFunction, &function, module, "cupatch_find_heap") == 0
        && drive(cuMemAlloc_v2, &to, sizeof block) == 0) {
        if (drive(cuLaunchKernelEx, &config, function, (void *[]){&to, &size}, NULL) == 0
            && read_device(replay, (struct range){to, sizeof block}, &replay->spare))
            memcpy(&block, replay->spare.data, sizeof block);
        drive(cuMemFree_v2, to);
    }
    drive(cuModuleUnload, module);
    return block;
}

/* No call tells where the heap lies, so a kernel takes a block of it. Without one, any word may
 * point there. */
void heap_begin_search(struct replay *replay)
{
    size_t size = 0;
    if (!user || found || heap.size > 0)
        return;
    uint64_t block = some_block(replay);
    found = !block || drive(cuCtxGetLimit, &size, CU_LIMIT_MALLOC_HEAP_SIZE) != 0;
    size = size < LEAST_HEAP ? LEAST_HEAP : size;
    heap = (struct range){block - size, 2 * size};
}

static bool is_recorded(uint64_t word)
{
    return address_in_reservation((struct range){word, 1}) || contents_hold(word)
        || contents_hold(word - 1);
}

void heap_search(const char *bytes, size_t size)
{
    for (size_t at = 0; heap.size > 0 && !found && at + sizeof(uint64_t) <= size;
         at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, sizeof word);
        found = word - heap.address < heap.size && !is_recorded(word);
    }
}

void heap_end_search(const struct replay *replay, bool launched)
{
    struct buffer name = {0};
    if (!user || said)
        return;
    describe_kernel(&name, user);
    if (found && launched) {
        extract_add_gap(replay, "the launch leaves pointers into the device heap, which differ "
                                "from run to run");
    } else if (found) {
        extract_add_gap(replay,
                        "the launch can reach blocks of the device heap, which %s used before it; "
                        "their contents cannot be extracted",
                        buffer_text(&name));
    } else if (!launched) {
        extract_progress(NULL, 0, 0);
        message("%s used the device heap before that launch; the extract starts with an empty one",
                buffer_text(&name));
    }
    said = found;
    buffer_free(&name);
}
