#include "cuda/arrays.h"

#include "base/array.h"

#define FORMATS(first, last) CU_AD_FORMAT_##first, CU_AD_FORMAT_##last
#define FORMAT(name) FORMATS(name, name)

/* Runs of CUarray_format. Any other has 32 bits for each channel. A test holds every format in the
 * API tables to what its name says. */
static const struct format {
    unsigned first, last;
    unsigned bits;
    bool for_each_channel;
} formats[] = {
    {FORMAT(UNSIGNED_INT8), 8, true},
    {FORMAT(UNSIGNED_INT16), 16, true},
    {FORMAT(SIGNED_INT8), 8, true},
    {FORMAT(SIGNED_INT16), 16, true},
    {FORMAT(HALF), 16, true},
    {FORMAT(UNORM_INT_101010_2), 32, false},
    {FORMAT(UINT8_PACKED_422), 16, false},
    {FORMAT(UINT8_PACKED_444), 32, false},
    {FORMAT(UINT8_SEMIPLANAR_420), 12, false},
    {FORMAT(UINT16_SEMIPLANAR_420), 24, false},
    {FORMAT(UINT8_SEMIPLANAR_422), 16, false},
    {FORMAT(UINT16_SEMIPLANAR_422), 32, false},
    {FORMAT(UINT8_SEMIPLANAR_444), 24, false},
    {FORMAT(UINT16_SEMIPLANAR_444), 48, false},
    {FORMAT(UINT8_PLANAR_420), 12, false},
    {FORMAT(UINT16_PLANAR_420), 24, false},
    {FORMAT(UINT8_PLANAR_422), 16, false},
    {FORMAT(UINT16_PLANAR_422), 32, false},
    {FORMAT(UINT8_PLANAR_444), 24, false},
    {FORMAT(UINT16_PLANAR_444), 48, false},
    {FORMATS(BC1_UNORM, BC1_UNORM_SRGB), 4, false},
    {FORMATS(BC2_UNORM, BC3_UNORM_SRGB), 8, false},
    {FORMATS(BC4_UNORM, BC4_SNORM), 4, false},
    {FORMATS(BC5_UNORM, BC7_UNORM_SRGB), 8, false},
    {FORMATS(P010, P016), 24, false},
    {FORMAT(NV16), 16, false},
    {FORMATS(P210, P216), 32, false},
    {FORMAT(YUY2), 16, false},
    {FORMATS(Y210, Y410), 32, false},
    {FORMAT(NV12), 12, false},
    {FORMAT(Y416), 64, false},
    {FORMAT(Y444_PLANAR8), 24, false},
    {FORMAT(Y444_PLANAR10), 48, false},
    {FORMAT(YUV444_8bit_SemiPlanar), 24, false},
    {FORMAT(YUV444_16bit_SemiPlanar), 48, false},
    {FORMATS(UNORM_INT8X1, UNORM_INT8X4), 8, true},
    {FORMATS(UNORM_INT16X1, UNORM_INT16X4), 16, true},
    {FORMATS(SNORM_INT8X1, SNORM_INT8X4), 8, true},
    {FORMATS(SNORM_INT16X1, SNORM_INT16X4), 16, true},
};

uint64_t array_element_bits(uint64_t format, uint64_t channels)
{
    for (const struct format *run = formats; run < formats + COUNT_OF(formats); run++) {
        if (format >= run->first && format <= run->last)
            return run->bits * (run->for_each_channel ? channels : 1);
    }
    return 32 * channels;
}

static uint64_t at_least_one(uint64_t size)
{
    return size > 0 ? size : 1;
}

uint64_t array_bytes(struct field descriptor, uint64_t levels)
{
    uint64_t flags = number_member(descriptor, "Flags");
    if (flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;

    uint64_t width = number_member(descriptor, "Width");
    uint64_t height = number_member(descriptor, "Height");
    uint64_t depth = number_member(descriptor, "Depth");
    uint64_t layers = 1;
    if (flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) {
        layers = depth;
        depth = 0;
    }

    uint64_t elements = 0;
    for (levels = at_least_one(levels); levels > 0 && (width | height | depth); levels--) {
        uint64_t plane = bytes_times(at_least_one(width), at_least_one(height));
        elements = bytes_plus(elements, bytes_times(plane, at_least_one(depth)));
        width /= 2;
        height /= 2;
        depth /= 2;
    }
    uint64_t bits = array_element_bits(number_member(descriptor, "Format"),
                                       number_member(descriptor, "NumChannels"));
    return bytes_times(bytes_times(elements, layers), bits) / 8;
}
