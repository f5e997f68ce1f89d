#include "cuda/arrays.h"

#include "base/array.h"

#define BLOCK_SIDE 4

#define FORMATS(first, last) CU_AD_FORMAT_##first, CU_AD_FORMAT_##last
#define FORMAT(name) FORMATS(name, name)

/* Runs of CUarray_format. A test holds every format in the API tables to what its name says. */
static const struct format {
    unsigned first, last;
    unsigned bits;
    bool for_each_channel;
} formats[] = {
    {FORMAT(UNSIGNED_INT8), 8, true},
    {FORMAT(UNSIGNED_INT16), 16, true},
    {FORMAT(UNSIGNED_INT32), 32, true},
    {FORMAT(SIGNED_INT8), 8, true},
    {FORMAT(SIGNED_INT16), 16, true},
    {FORMAT(SIGNED_INT32), 32, true},
    {FORMAT(HALF), 16, true},
    {FORMAT(FLOAT), 32, true},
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
    {FORMAT(UNORM_INT8X1), 8, false},
    {FORMAT(UNORM_INT8X2), 16, false},
    {FORMAT(UNORM_INT8X4), 32, false},
    {FORMAT(UNORM_INT16X1), 16, false},
    {FORMAT(UNORM_INT16X2), 32, false},
    {FORMAT(UNORM_INT16X4), 64, false},
    {FORMAT(SNORM_INT8X1), 8, false},
    {FORMAT(SNORM_INT8X2), 16, false},
    {FORMAT(SNORM_INT8X4), 32, false},
    {FORMAT(SNORM_INT16X1), 16, false},
    {FORMAT(SNORM_INT16X2), 32, false},
    {FORMAT(SNORM_INT16X4), 64, false},
};

/* A format that is newer than the tables counts as the widest channels do. */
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

/* A compressed format stores whole blocks of 4 by 4 elements. */
static uint64_t side_of(uint64_t format, uint64_t size)
{
    bool in_blocks = format >= CU_AD_FORMAT_BC1_UNORM && format <= CU_AD_FORMAT_BC7_UNORM_SRGB;
    size = at_least_one(size);
    return in_blocks ? bytes_plus(size, -size % BLOCK_SIDE) : size;
}

uint64_t array_bytes(struct field descriptor, uint64_t levels)
{
    uint64_t flags = number_member(descriptor, "Flags");
    if (flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;

    uint64_t format = number_member(descriptor, "Format");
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
        uint64_t plane = bytes_times(side_of(format, width), side_of(format, height));
        elements = bytes_plus(elements, bytes_times(plane, at_least_one(depth)));
        width /= 2;
        height /= 2;
        depth /= 2;
    }
    uint64_t bits = array_element_bits(format, number_member(descriptor, "NumChannels"));
    return bytes_times(bytes_times(elements, layers), bits) / 8;
}
