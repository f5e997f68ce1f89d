/* The readers and editors of fatbins, cubins and PTX. Whatever they write must read back. */
#include <string.h>

#include "cubin/code_addresses.h"
#include "cubin/contents.h"
#include "cubin/whole_image.h"
#include "fuzz.h"

#define LARGEST_IMAGE (1 << 20)
#define MAX_WALKED 16

static struct error error;

/* The cubin is its own source, so that the input drives both sides. */
static void detour(const struct cubin *cubin, const char *function)
{
    struct cubin_detours detours = {
        {"malloc", "free"}, {function, function}, cubin, cubin, {32, 8}};
    struct buffer out = {0};
    struct cubin result;
    if (cubin_detour(cubin, &detours, &out, &error)
        && cubin_open(&result, out.data, out.size, &error))
        require(result.section_count > cubin->section_count);
    buffer_free(&out);
}

static void bind(const struct cubin *cubin, const char *name)
{
    struct buffer copy = {0};
    struct cubin result;
    buffer_append(&copy, cubin->bytes, cubin->size);
    if (cubin_bind(&copy, name, 0x7f0000001000, &error)
        && cubin_open(&result, copy.data, copy.size, &error))
        require(result.section_count == cubin->section_count);
    buffer_free(&copy);
}

static void walk_cubin(const void *bytes, size_t size)
{
    struct cubin cubin;
    if (!cubin_open(&cubin, bytes, size, &error))
        return;
    struct cubin_parameters parameters = {0};
    struct cubin_kernels kernels = {0};
    struct cubin_needs needs;
    cubin_kernels(&cubin, &kernels);
    for (size_t n = 0; n < MAX_WALKED && n < kernels.count; n++) {
        struct cubin_kernel kernel = kernels.items[n];
        cubin_parameters(&cubin, &kernel, &parameters);
        require(!cubin_needs(&cubin, kernel.name, &needs, &error) || needs.registers > 0);
        detour(&cubin, kernel.name);
    }
    array_free(&kernels);
    array_free(&parameters);
    detour(&cubin, "cupatch_free");

    struct cubin_variable variable;
    for (size_t at = 0, n = 0; n < MAX_WALKED && cubin_next_variable(&cubin, &at, &variable); n++)
        if (cubin_code_addresses(&cubin, variable.name).end == 0)
            bind(&cubin, variable.name);
    cubin_device_runtime(&cubin);
}

static void walk_contents(struct device_code code)
{
    struct image_contents contents = {0};
    image_contents_read(&contents, code);
    ARRAY_EACH (kernel, &contents.kernels)
        require(image_contents_code(&contents, kernel->symbol) != UNKNOWN_CODE);
    image_contents_free(&contents);

    struct ptx_text whole = {code.bytes, code.size};
    struct ptx_text rest = whole;
    struct ptx_variable variable;
    for (size_t n = 0; n < MAX_WALKED && ptx_next_variable(&rest, &variable); n++)
        ptx_variable_use(whole, variable.name);
}

static void read_image(const struct device_image *image)
{
    struct buffer code = {0};
    struct device_kernels kernels = {0};
    if (image->size <= LARGEST_IMAGE && device_image_unpack(image, &code, &error)
        && device_kernels_read(&kernels, image->kind, &code, &error)) {
        ARRAY_EACH (kernel, &kernels.list)
            require(kernels.allocates || !kernel->allocates);
    }
    device_kernels_free(&kernels);
    buffer_free(&code);
}

/* A wrapper that is made of joined bytes must give as many parts when it is taken. */
static void wrap(struct device_code code, size_t part_count)
{
    struct whole_image wrapped = {0};
    struct whole_image taken = {0};
    const void *wrapper = whole_image_wrap(&wrapped, code, part_count, &error);
    require(!wrapper
            || (whole_image_take(&taken, wrapper, false) && taken.part_count == part_count));
    image_code_addresses(&wrapped, 90, part_count == 1, "cupatch_addresses");
    whole_image_free(&taken);
    whole_image_free(&wrapped);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct device_code code = {bytes, size};
    struct device_images list = {0};
    bool listed = device_images_list(code, &list, &error);
    bool is_small = true;
    for (size_t i = 0; i < list.count; i++)
        is_small &= list.items[i].size <= LARGEST_IMAGE;
    if (is_small)
        walk_contents(code);
    for (size_t i = 0; listed && i < list.count; i++) {
        const uint8_t *start = list.items[i].stored.bytes;
        require(start >= bytes && list.items[i].stored.size <= (size_t)(bytes + size - start));
        read_image(&list.items[i]);
    }
    array_free(&list);

    struct device_image chosen;
    require(!device_image_choose(code, 90, &chosen, &error) || chosen.architecture <= 90);
    walk_cubin(bytes, size);
    struct whole_image whole = {0};
    array_push(&whole.pieces, code);
    image_code_addresses(&whole, 90, false, "cupatch_addresses");
    whole_image_free(&whole);
    wrap(code, 1);
    wrap(code, 2);
    return 0;
}
