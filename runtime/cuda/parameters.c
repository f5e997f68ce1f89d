#include "cuda/parameters.h"

#include <string.h>

#include "cuda/driver.h"

#define UNKNOWN_COUNT SIZE_MAX

static struct parameter_layout *ask(void *handle, bool is_library_kernel, size_t count)
{
    struct buffer bytes = {0};
    struct parameter_layout head = {0};
    int status = 0;
    buffer_extend(&bytes, sizeof head);
    for (size_t offset = 0, size = 0; head.count < count; head.count++) {
        status = (is_library_kernel ? cuda.cuKernelGetParamInfo
                                    : cuda.cuFuncGetParamInfo)(handle, head.count, &offset, &size);
        if (status != 0)
            break;
        struct cubin_parameter place = {(uint32_t)offset, (uint32_t)size};
        buffer_append(&bytes, &place, sizeof place);
        head.size = offset + size > head.size ? offset + size : head.size;
    }
    if (status == (count == UNKNOWN_COUNT ? CUDA_ERROR_INVALID_VALUE : 0) && !bytes.failed)
        return memcpy(bytes.data, &head, sizeof head);
    buffer_free(&bytes);
    return NULL;
}

struct parameter_layout *parameters_ask(void *handle, bool is_library_kernel)
{
    size_t count = 0;
    int status =
        (is_library_kernel ? cuda.cuKernelGetParamCount : cuda.cuFuncGetParamCount)(handle, &count);
    return ask(handle, is_library_kernel, status == 0 ? count : UNKNOWN_COUNT);
}

struct parameter_layout *parameters_ask_counted(void *function, size_t count)
{
    return ask(function, false, count);
}

const void *parameters_in_extra(void *const *extra, size_t *size)
{
    const void *packed = NULL;
    const size_t *given = NULL;
    for (; extra && (uintptr_t)extra[0] != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
        if ((uintptr_t)extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            packed = extra[1];
        else if ((uintptr_t)extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
            given = extra[1];
    }
    *size = given ? *given : 0;
    return given ? packed : NULL;
}

bool parameters_pack(struct buffer *out, const struct parameter_layout *layout,
                     void *const *arguments, void *const *extra)
{
    char *to = buffer_extend(out, layout->size);
    if (!to || layout->size == 0)
        return to != NULL;
    if (!arguments) {
        size_t size = 0;
        const void *packed = parameters_in_extra(extra, &size);
        if (packed)
            memcpy(to, packed, size < layout->size ? size : layout->size);
        return packed != NULL;
    }
    for (size_t i = 0; i < layout->count; i++) {
        if (!arguments[i])
            return false;
        memcpy(to + layout->places[i].offset, arguments[i], layout->places[i].size);
    }
    return true;
}
