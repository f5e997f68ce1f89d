#include "attach/internal.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct import_pass {
    struct dso *dso;
    enum load_phase phase;
    uintptr_t relro; /* the pages that the loader made read-only */
    size_t relro_size;
    bool relro_open;
    bool changed_cuda;
};

static struct ARRAY(struct import_substitute) substitutes;

static void find_relro(struct import_pass *pass)
{
    const struct dso *dso = pass->dso;
    uintptr_t page_mask = ~((uintptr_t)getpagesize() - 1);
    for (size_t i = 0; i < dso->segment_count; i++) {
        const Elf64_Phdr *segment = &dso->segments[i];
        if (segment->p_type == PT_GNU_RELRO) {
            uintptr_t start = dso->base + segment->p_vaddr;
            pass->relro = start & page_mask;
            pass->relro_size = ((start + segment->p_memsz) & page_mask) - pass->relro;
        }
    }
}

static bool make_writable(struct import_pass *pass, const void *slot)
{
    const Elf64_Phdr *segment = dso_segment(pass->dso, slot);
    if (!segment || !(segment->p_flags & PF_W))
        return false;
    if (pass->relro_open || (uintptr_t)slot - pass->relro >= pass->relro_size)
        return true;
    pass->relro_open = mprotect((void *)pass->relro, pass->relro_size, PROT_READ | PROT_WRITE) == 0;
    return pass->relro_open;
}

/* What the import leads to, or will once the loader has bound it. */
static void *destination(struct import_pass *pass, const Elf64_Rela *relocation, const char *name,
                         void *held)
{
    struct dso *dso = pass->dso;
    if (!machine_relocation_is_lazy(relocation) || !dso_segment(dso, held))
        return held;

    const char *version = dso_needed_version(dso, ELF64_R_SYM(relocation->r_info));
    void *address = scope_import(dso, name, version, pass->phase);
    if (!address)
        dso->followed = false;
    return address;
}

/* NULL leaves the import as it is. */
static void *replacement(struct import_pass *pass, const Elf64_Rela *relocation,
                         const Elf64_Sym *symbol, void *held)
{
    struct dso *dso = pass->dso;
    const char *name = dso->strings + symbol->st_name;
    if (dso->layer && !lookup_is_named(name)) {
        /* A shim reaches its own functions, as it would if it were preloaded. */
        return symbol->st_shndx == SHN_UNDEF ? lookup_port(dso->layer, name)
                                             : dso_find(dso, name, NULL);
    }
    if (machine_is_thunk(held))
        return NULL;

    void *address = destination(pass, relocation, name, held);
    if (!address)
        return NULL;
    void *wrapped = lookup_is_named(name) ? lookup_wrap(name, address, dso->layer)
                                          : provider_wrap(name, address);
    return wrapped == address ? NULL : wrapped;
}

static bool store(struct import_pass *pass, const Elf64_Rela *relocation, void *wanted)
{
    const struct dso *dso = pass->dso;
    void **slot = (void **)(dso->base + relocation->r_offset);
    if (!make_writable(pass, slot))
        return false;
    __atomic_store_n(slot, wanted, __ATOMIC_RELEASE);
    return !dso->plt_entry_size || !machine_relocation_is_lazy(relocation) || !relocation->r_addend
        || machine_restore_plt_entry(dso->base, relocation, dso->plt_entry_size);
}

static void retarget(struct import_pass *pass, const Elf64_Rela *relocation)
{
    struct dso *dso = pass->dso;
    if (!machine_relocation_is_address(relocation))
        return;
    const Elf64_Sym *symbol = &dso->symbols[ELF64_R_SYM(relocation->r_info)];
    if (symbol->st_shndx != SHN_UNDEF && !dso->layer)
        return;
    const char *name = dso->strings + symbol->st_name;
    void *slot = (void *)(dso->base + relocation->r_offset);
    ARRAY_EACH (substitute, &substitutes) {
        if (*name == *substitute->name && strcmp(name, substitute->name) == 0
            && symbol->st_shndx == SHN_UNDEF)
            store(pass, relocation, substitute->code);
    }
    if (!api_of_name(name) && !lookup_is_named(name))
        return;

    void *held = NULL;
    memcpy(&held, slot, sizeof held);
    void *wanted = replacement(pass, relocation, symbol, held);
    if (!wanted || wanted == held)
        return;

    if (store(pass, relocation, wanted)) {
        pass->changed_cuda |= !lookup_is_named(name);
    } else {
        missed(dso->path, "some of its CUDA imports cannot be written, so their calls go "
                          "unseen; build it with -fPIC");
    }
}

bool imports_retarget(struct dso *dso, enum load_phase phase)
{
    dso->followed = true;
    if (dso->kind != DSO_CALLER)
        return false;

    struct import_pass pass = {.dso = dso, .phase = phase};
    find_relro(&pass);
    for (size_t i = 0; i < dso->data.count; i++)
        retarget(&pass, &dso->data.entries[i]);
    for (size_t i = 0; i < dso->plt.count; i++)
        retarget(&pass, &dso->plt.entries[i]);
    if (pass.relro_open)
        mprotect((void *)pass.relro, pass.relro_size, PROT_READ);
    return pass.changed_cuda;
}

static void substitute_everywhere(void *context)
{
    for (const struct import_substitute *each = context; each->name; each++)
        array_push(&substitutes, *each);
    for (struct dso *dso = process_dsos(); dso; dso = dso->next)
        imports_retarget(dso, AFTER_CONSTRUCTORS);
}

void imports_substitute(const struct import_substitute *list)
{
    process_with_dsos(substitute_everywhere, (void *)list);
}
