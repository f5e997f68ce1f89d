/* How an x86-64 DSO reaches what it imports. */
#include "arch/machine.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool machine_relocation_is_lazy(const Elf64_Rela *relocation)
{
    return ELF64_R_TYPE(relocation->r_info) == R_X86_64_JUMP_SLOT;
}

/* The loader ignores the addend of the two kinds that fill the GOT. */
bool machine_relocation_is_address(const Elf64_Rela *relocation)
{
    uint32_t type = ELF64_R_TYPE(relocation->r_info);
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT
        || (type == R_X86_64_64 && relocation->r_addend == 0);
}

/* The addend is where the entry jumps through the GOT. The loader writes its own jump there or at
 * the entry's start, over an endbr64. Other threads may be running in that page. */
bool machine_restore_plt_entry(uintptr_t base, const Elf64_Rela *relocation, size_t entry_size)
{
    unsigned char jump[] = {0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc};
    uintptr_t marked = base + (uintptr_t)relocation->r_addend;
    if (memcmp((void *)marked, jump, 2) == 0 || memcmp((void *)marked, "\xf2\xff\x25", 3) == 0)
        return true;

    uintptr_t entry = marked / entry_size * entry_size;
    int32_t distance = (int32_t)(base + relocation->r_offset - (entry + 6));
    uint64_t word = 0;
    memcpy(jump + 2, &distance, sizeof distance);
    memcpy(&word, jump, sizeof word);

    size_t page_size = (size_t)getpagesize();
    void *page = (void *)(entry / page_size * page_size);
    if (mprotect(page, page_size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return false;
    __atomic_store_n((uint64_t *)entry, word, __ATOMIC_RELEASE);
    mprotect(page, page_size, PROT_READ | PROT_EXEC);
    return true;
}
