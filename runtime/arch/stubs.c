/* What stubs.S is to C, where that is the same on every processor. */
#include "arch/machine.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern const char machine_thunks[THUNK_COUNT][THUNK_SIZE];
extern const char machine_thunk_pattern[THUNK_SIZE];
dispatch_slot machine_thunk_slots[THUNK_COUNT];

cupatch_code machine_new_thunk(dispatch_slot **slot)
{
    static size_t used;
    if (used == THUNK_COUNT)
        return NULL;
    *slot = &machine_thunk_slots[used];
    return (cupatch_code)machine_thunks[used++];
}

bool machine_is_thunk(const void *address)
{
    return (uintptr_t)address - (uintptr_t)machine_thunks < sizeof machine_thunks;
}

bool machine_thunk_is_rewritten(cupatch_code thunk)
{
    return memcmp((const void *)thunk, machine_thunk_pattern, THUNK_COMMON) != 0;
}

/* Other threads may be running in that page. */
bool machine_restore_thunk(cupatch_code thunk)
{
    char *code = (char *)thunk;
    size_t page_size = (size_t)getpagesize();
    char *page = code - (uintptr_t)code % page_size;
    size_t size = (size_t)(code + THUNK_SIZE - page);
    if (mprotect(page, size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return false;
    memcpy(code, machine_thunk_pattern, THUNK_SIZE);
    machine_aim_thunk(code, &machine_thunk_slots[(code - machine_thunks[0]) / THUNK_SIZE]);
    __builtin___clear_cache(code, code + THUNK_SIZE);
    mprotect(page, size, PROT_READ | PROT_EXEC);
    return true;
}

bool machine_is_stub(const void *address)
{
    extern const char machine_stubs[];
    extern const char machine_stubs_end[];
    return (uintptr_t)address - (uintptr_t)machine_stubs
         < (uintptr_t)machine_stubs_end - (uintptr_t)machine_stubs;
}

static uint64_t first_argument(uint64_t value)
{
    return value;
}

struct jump machine_answer(struct frame *frame, uint64_t result)
{
    frame->integers[0] = result;
    return (struct jump){(cupatch_code)first_argument, NULL};
}
