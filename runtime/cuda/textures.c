#include "cuda/textures.h"

#include <string.h>

#include "base/array.h"

const char *type_made_by(const struct cupatch_function *function)
{
    return function->parameter_count >= 2 && function->parameters->direction == CUPATCH_OUT
             ? function->parameters->type->target->name
             : NULL;
}

bool is_array_or_texture(const char *type)
{
    static const char *const types[] = {"CUarray", "CUmipmappedArray", "CUtexObject",
                                        "CUsurfObject"};
    for (size_t i = 0; type && i < COUNT_OF(types); i++) {
        if (strcmp(type, types[i]) == 0)
            return true;
    }
    return false;
}

/* Compressed and video formats do not lie in rows of whole elements. */
static bool has_plain_rows(const CUDA_ARRAY3D_DESCRIPTOR *descriptor)
{
    int format = descriptor->Format;
    return !(descriptor->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        && (format <= CU_AD_FORMAT_FLOAT || format == CU_AD_FORMAT_UNORM_INT_101010_2
            || (format >= CU_AD_FORMAT_UNORM_INT8X1 && format <= CU_AD_FORMAT_SNORM_INT16X4));
}

bool array_shape(void *array, struct record_copy *shape)
{
    CUDA_ARRAY3D_DESCRIPTOR descriptor;
    if (cuda.cuArray3DGetDescriptor_v2(&descriptor, array) != 0 || !has_plain_rows(&descriptor))
        return false;
    *shape = (struct record_copy){
        .width =
            descriptor.Width * array_element_bits(descriptor.Format, descriptor.NumChannels) / 8,
        .height = descriptor.Height ? descriptor.Height : 1,
        .depth = descriptor.Depth ? descriptor.Depth : 1,
    };
    return true;
}

int array_read(void *array, const struct record_copy *shape, void *to, void *stream)
{
    CUDA_MEMCPY3D copy = {
        .srcMemoryType = CU_MEMORYTYPE_ARRAY,
        .srcArray = array,
        .dstMemoryType = CU_MEMORYTYPE_HOST,
        .dstHost = to,
        .dstPitch = shape->width,
        .dstHeight = shape->height,
        .WidthInBytes = shape->width,
        .Height = shape->height,
        .Depth = shape->depth,
    };
    int status = cuda.cuMemcpy3DAsync_v2(&copy, stream);
    return status ? status : cuda.cuStreamSynchronize(stream);
}

struct record_copy array_upload(uint64_t array, struct record_copy shape)
{
    shape.flags = RECORD_BLOCKING;
    shape.from.kind = SIDE_HOST;
    shape.to = (struct copy_side){SIDE_ARRAY, .place = array};
    return shape;
}
