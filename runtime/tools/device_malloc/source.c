#include "tools/device_malloc/device_malloc.h"

#include <fcntl.h>
#include <string.h>

#include "base/text.h"
#include "cubin/cubin.h"
#include "cubin/device_image.h"
#include "cuda/source_file.h"
#include "format/saved_source/saved_source.h"
#include "settings/settings.h"

extern const char device_builtin_ptx[], device_check_ptx[];

static const char *const required[] = {"__wrap_malloc", "__wrap_free"};

/* NVRTC has malloc, printf, memcpy and assert built in, but none of the C library's headers. */
static const char *const header_names[] = {
    "stdint.h", "stdlib.h", "cstdint",  "cstdlib", "assert.h", "cassert", "cstddef",
    "cstdio",   "cstring",  "stddef.h", "stdio.h", "string.h", NULL,
};
static const char stand_in[] =
    "#ifndef CUPATCH_STAND_IN\n"
    "#define CUPATCH_STAND_IN\n"
    "typedef signed char int8_t; typedef short int16_t; typedef int int32_t;\n"
    "typedef long int64_t; typedef long intptr_t; typedef unsigned char uint8_t;\n"
    "typedef unsigned short uint16_t; typedef unsigned uint32_t;\n"
    "typedef unsigned long uint64_t; typedef unsigned long uintptr_t;\n"
    "namespace std {\n"
    "using ::int8_t; using ::int16_t; using ::int32_t; using ::int64_t; using ::intptr_t;\n"
    "using ::uint8_t; using ::uint16_t; using ::uint32_t; using ::uint64_t; using ::uintptr_t;\n"
    "using ::size_t; using ::malloc; using ::free; using ::printf; using ::memcpy; using "
    "::memset;\n"
    "}\n"
    "#endif\n";

static enum device_allocator allocator;
static struct buffer path;
static struct buffer contents;

static bool is_cuda_source(void)
{
    return text_ends_with(buffer_text(&path), ".cu") || text_ends_with(buffer_text(&path), ".cuh");
}

static bool ptx_defines(const struct buffer *text, const char *name)
{
    struct ptx_text rest = {text->data, text->size};
    struct ptx_function function;
    while (ptx_next_function(&rest, &function)) {
        if (function.body.start && ptx_is(function.name, name))
            return true;
    }
    return false;
}

static bool check_code(enum image_kind kind, const struct buffer *code, struct error *error)
{
    struct cubin cubin = {0};
    if (kind == IMAGE_CUBIN && !cubin_open(&cubin, code->data, code->size, error))
        return false;
    if (kind == IMAGE_CUBIN && !cubin.relocatable)
        return error_set(error, "the cubin is not relocatable; build it with -rdc=true");
    for (size_t i = 0; i < COUNT_OF(required); i++) {
        if (kind == IMAGE_CUBIN ? !cubin_find_symbol(&cubin, required[i]).section
                                : !ptx_defines(code, required[i]))
            return error_set(error, "it does not define %s; that must be extern \"C\" __device__%s",
                             required[i], is_cuda_source() ? "" : ", and built with -rdc=true");
    }
    return true;
}

static bool check_images(struct error *error)
{
    struct device_images list = {0};
    struct buffer code = {0};
    bool done = device_images_list((struct device_code){buffer_text(&contents), contents.size},
                                   &list, error);
    for (size_t i = 0; done && i < list.count; i++) {
        if (list.items[i].kind != IMAGE_OTHER)
            done = device_image_unpack(&list.items[i], &code, error)
                && check_code(list.items[i].kind, &code, error);
    }
    buffer_free(&code);
    array_free(&list);
    return done;
}

bool source_open(const char *setting, struct error *error)
{
    allocator = device_allocator_of(setting);
    if (allocator != ALLOCATOR_FILE) {
        return *device_builtin_ptx
            || error_set(error, "this cupatch was built without nvcc, so it has no built-in "
                                "allocator; give a file, or build it again");
    }
    input_name_anchor(&path, setting);
    return source_file_read(&contents, buffer_text(&path), error)
        && (is_cuda_source() || check_images(error));
}

enum device_allocator source_allocator(void)
{
    return allocator;
}

/* The wrapper runs under other modules' kernels: it may not use a constant bank of its own. */
static bool compile(unsigned architecture, enum image_kind *kind, struct buffer *code,
                    struct error *error)
{
    static const char *const options[] = {"-rdc=true", "-maxrregcount=32",
                                          "-Xptxas=--disable-optimizer-constants", NULL};
    const char *texts[COUNT_OF(header_names)] = {0};
    for (size_t i = 0; header_names[i]; i++)
        texts[i] = stand_in;
    struct compiler_job job = {
        .name = buffer_text(&path),
        .source = buffer_text(&contents),
        .architecture = (int)architecture,
        .options = options,
        .header_names = header_names,
        .header_texts = texts,
    };
    struct compiler_output output = {0};
    bool done = compiler_run(&job, &output, error);
    *kind = output.is_ptx ? IMAGE_PTX : IMAGE_CUBIN;
    if (done)
        buffer_append(code, output.image.data,
                      output.is_ptx ? strlen(output.image.data) : output.image.size);
    compiler_output_free(&output);
    return done && check_code(*kind, code, error);
}

bool source_code(unsigned architecture, enum image_kind *kind, struct buffer *code,
                 struct error *error)
{
    if (allocator == ALLOCATOR_FILE && is_cuda_source())
        return compile(architecture, kind, code, error);

    struct device_code whole = {contents.data, contents.size};
    const char *own = allocator == ALLOCATOR_CHECK ? device_check_ptx : device_builtin_ptx;
    if (allocator != ALLOCATOR_FILE)
        whole = (struct device_code){own, strlen(own)};
    struct device_image image;
    if (!device_image_choose(whole, architecture, &image, error))
        return false;
    *kind = image.kind;
    return device_image_unpack(&image, code, error);
}
