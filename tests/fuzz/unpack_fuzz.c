/* The loader's decoder stays in its buffers, and undoes what liblz4 does. */
#include <lz4.h>
#include <string.h>

#include "fuzz.h"
#include "loader/internal.h"

#define HISTORY 64

/* Its first two bytes say how long the rest claims to be. */
static void unpack_anything(const uint8_t *bytes, size_t size)
{
    size_t claimed = bytes[0] | (size_t)bytes[1] << 8;
    uint8_t *out = calloc(1, HISTORY + claimed + UNPACK_SLACK);
    unpack_block(bytes + 2, size - 2, out + HISTORY, claimed, HISTORY);
    free(out);
}

static void pack_and_unpack(const uint8_t *bytes, int size)
{
    int bound = LZ4_compressBound(size);
    char *packed = malloc((size_t)bound);
    uint8_t *out = malloc((size_t)size + UNPACK_SLACK);
    int used = LZ4_compress_default((const char *)bytes, packed, size, bound);
    require(unpack_block((uint8_t *)packed, (size_t)used, out, (size_t)size, 0));
    require(memcmp(out, bytes, (size_t)size) == 0);
    free(packed);
    free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (size >= 2) {
        unpack_anything(bytes, size);
        pack_and_unpack(bytes, (int)size);
    }
    return 0;
}
