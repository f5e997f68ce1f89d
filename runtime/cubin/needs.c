#include "cubin/internal.h"

#include <string.h>

#include "base/text.h"

#define MAX_THREADS 1024
#define MAX_REGISTERS 255
#define WARP_SIZE 32
#define STACK_ALIGNMENT 16

/* A block's warps are dealt out to four register files, which give registers eight at a time. */
#define REGISTER_FILES 4
#define REGISTERS_PER_LANE 512
#define REGISTER_STEP 8

enum device_runtime cubin_device_runtime(const struct cubin *cubin)
{
    enum device_runtime found = DEVICE_RUNTIME_NONE;
    for (size_t i = 1; i < cubin->symbol_count; i++) {
        struct cubin_symbol symbol = cubin_symbol(cubin, i);
        if (symbol.entry.st_shndx != SHN_UNDEF)
            continue;
        if (text_starts_with(symbol.name, "__cuda_syscall_cnpv2"))
            return DEVICE_RUNTIME_CDP2;
        if (text_starts_with(symbol.name, "__cuda_syscall_cnp")
            || text_starts_with(symbol.name, "cnp"))
            found = DEVICE_RUNTIME_CDP1;
    }
    return found;
}

bool cubin_needs(const struct cubin *cubin, const char *kernel, struct cubin_needs *needs,
                 struct error *error)
{
    size_t symbol = cubin_find_symbol(cubin, kernel).index;
    *needs = (struct cubin_needs){.stack = CUBIN_STACK_UNKNOWN};
    for (size_t i = 1; symbol && i < cubin->section_count; i++) {
        struct cubin_section info = cubin_section(cubin, i);
        struct cubin_record record;
        if (info.header.sh_type != CUBIN_INFO || info.header.sh_info != 0)
            continue;
        for (size_t cursor = 0; cubin_next_record(&info, &cursor, &record);) {
            if (record.attribute == CUBIN_REGISTERS && cubin_word(&record, 0) == symbol)
                needs->registers = cubin_word(&record, 1);
            if (record.attribute == CUBIN_STACK_SIZE && cubin_word(&record, 0) == symbol)
                needs->stack = cubin_word(&record, 1);
        }
    }
    return needs->registers > 0 || error_set(error, "%s has no register count", kernel);
}

struct cubin_needs cubin_needs_nested(struct cubin_needs caller, struct cubin_needs callee)
{
    uint64_t stack = (uint64_t)caller.stack + callee.stack;
    stack += -stack % STACK_ALIGNMENT;
    return (struct cubin_needs){
        .registers = caller.registers > callee.registers ? caller.registers : callee.registers,
        .stack = stack < CUBIN_STACK_UNKNOWN ? (uint32_t)stack : CUBIN_STACK_UNKNOWN,
    };
}

static uint32_t divide_up(uint32_t number, uint32_t by)
{
    return number / by + (number % by != 0);
}

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

uint32_t cubin_register_room(const struct cubin_section *info, uint32_t registers)
{
    uint32_t threads = MAX_THREADS;
    uint32_t room = MAX_REGISTERS;
    struct cubin_record record;
    for (size_t cursor = 0; cubin_next_record(info, &cursor, &record);) {
        if (record.attribute == CUBIN_MAX_REGISTERS)
            room = least(room, cubin_word(&record, 0));
        if (record.attribute == CUBIN_MAX_THREADS || record.attribute == CUBIN_EXACT_THREADS)
            threads = least(threads, cubin_word(&record, 0) * cubin_word(&record, 1)
                                         * cubin_word(&record, 2));
    }

    uint32_t steps = REGISTERS_PER_LANE / REGISTER_STEP;
    uint32_t warps = divide_up(threads, WARP_SIZE * REGISTER_FILES);
    if (registers > 0)
        warps = least(warps, steps / divide_up(registers, REGISTER_STEP));
    if (warps > 0)
        room = least(room, steps / warps * REGISTER_STEP);
    if (room < CUBIN_HARMLESS_REGISTERS)
        room = CUBIN_HARMLESS_REGISTERS;
    return room > registers ? room : registers;
}

bool cubin_reaches(const struct cubin *cubin, const struct cubin_section *info, const char *import)
{
    struct cubin_record record;
    for (size_t cursor = 0; cubin_next_record(info, &cursor, &record);) {
        size_t count = record.attribute == CUBIN_IMPORTS ? record.size / sizeof(uint32_t) : 0;
        for (size_t i = 0; i < count; i++) {
            if (strcmp(cubin_symbol(cubin, cubin_word(&record, i)).name, import) == 0)
                return true;
        }
    }
    return false;
}
