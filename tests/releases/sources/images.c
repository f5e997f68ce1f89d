/* A program with a fatbin of three PTX images, for every key that `cupatch inspect` gives one. */
#include <stdint.h>

#define PTX(imports)                                                                               \
    ".version 8.0\n.target sm_75\n.address_size 64\n" imports ".visible .entry take()\n{\n}\n"
#define IMPORT(function) ".extern .func (.param .b64 block) " function "(.param .b64 size);\n"

#define PACKED_BY_LZ4 0x2000

struct image {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t packed_size, unused[2], architecture;
    uint64_t name, flags, reserved, unpacked_size;
    char text[256];
};

#define IMAGE(...)                                                                                 \
    {                                                                                              \
        .kind = 1, .header_size = 64, .size = 256, .architecture = 75, __VA_ARGS__                 \
    }

const struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
    struct image images[3];
} fatbin = {
    .magic = 0xba55ed50,
    .version = 1,
    .header_size = 16,
    .size = sizeof fatbin.images,
    .images[0] = IMAGE(.text = PTX(IMPORT("malloc"))),
    .images[1] = IMAGE(.text = PTX(IMPORT("__cuda_syscall_aligned_malloc"))),
    .images[2] =
        IMAGE(.text = "damaged", .flags = PACKED_BY_LZ4, .packed_size = 7, .unpacked_size = 99),
};

int main(void)
{
    return 0;
}
