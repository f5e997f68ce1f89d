#include "attach/internal.h"

#include <string.h>
#include <sys/mman.h>

struct import_pass {
    struct dso *dso;
    enum load_phase phase;
    struct page_range relro;
    bool relro_open;
    unsigned changed;
};

static struct ARRAY(struct import_substitute) substitutes;

static bool make_writable(struct import_pass *pass, const void *slot)
{
    const Elf64_Phdr *segment = dso_segment(pass->dso, slot);
    if (!segment || !(segment->p_flags & PF_W))
        return false;
    if (pass->relro_open || (uintptr_t)slot - pass->relro.start >= pass->relro.size)
        return true;
    pass->relro_open =
        mprotect((void *)pass->relro.start, pass->relro.size, PROT_READ | PROT_WRITE) == 0;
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

/* A library of the user's reaches its own functions, as it would if it were preloaded. A hook's
 * other calls go to ports, and a replacement cudart may be built on the real one. */
static void *for_cuda(struct import_pass *pass, const Elf64_Rela *relocation,
                      const Elf64_Sym *symbol, void *held)
{
    struct dso *dso = pass->dso;
    const char *name = dso->strings + symbol->st_name;
    if (symbol->st_shndx != SHN_UNDEF)
        return dso->hook ? dso_find(dso, name, NULL) : NULL;
    if (hook_of(dso))
        return lookup_port(dso->hook, name);
    if (machine_is_thunk(held) || (dso->hook && api_of_name(name) == CUPATCH_RUNTIME_API))
        return NULL;

    void *address = destination(pass, relocation, name, held);
    void *wrapped = address ? provider_wrap(name, address) : NULL;
    if (wrapped != address)
        return wrapped;
    if (address && address == shims_export(name))
        dso->followed = false; /* a preloaded shim has it, and a provider may yet come */
    return !address || !api_has_symbol(name) ? shims_replacement(name, !held) : NULL;
}

static void *for_loader(struct import_pass *pass, const Elf64_Rela *relocation, const char *name,
                        void *held)
{
    void *address = lookup_is_named(name) ? NULL : shims_replacement(name, false);
    if (!address)
        address = destination(pass, relocation, name, held);
    void *wrapped = address ? lookup_wrap(name, address, hook_of(pass->dso)) : NULL;
    return wrapped == address ? NULL : wrapped;
}

static void *for_profiler(struct import_pass *pass, const Elf64_Rela *relocation, const char *name,
                          void *held)
{
    void *address = destination(pass, relocation, name, held);
    void *wrapped = profiler_wrap(name, address);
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

static void *substitute_for(const char *name)
{
    ARRAY_EACH (substitute, &substitutes) {
        if (*name == *substitute->name && strcmp(name, substitute->name) == 0)
            return substitute->code;
    }
    return NULL;
}

static void retarget(struct import_pass *pass, const Elf64_Rela *relocation)
{
    struct dso *dso = pass->dso;
    if (!machine_relocation_is_address(relocation))
        return;
    const Elf64_Sym *symbol = &dso->symbols[ELF64_R_SYM(relocation->r_info)];
    bool is_import = symbol->st_shndx == SHN_UNDEF;
    if (!is_import && !dso->hook && !shims_exist())
        return;
    const char *name = dso->strings + symbol->st_name;
    void *held = NULL;
    memcpy(&held, (void *)(dso->base + relocation->r_offset), sizeof held);

    /* NULL leaves the import as it is. */
    void *wanted = NULL;
    unsigned change = 0;
    const struct import_watch *watch = NULL;
    if (api_of_name(name)) {
        change = CHANGED_CUDA;
        wanted = for_cuda(pass, relocation, symbol, held);
    } else if (lookup_is_named(name)
               || (lookup_opens_or_closes(name) && (bindings_are_wanted() || hook_libraries()))) {
        change = CHANGED_LOOKUP;
        wanted = is_import || dso->hook ? for_loader(pass, relocation, name, held) : NULL;
    } else if (is_import && profiler_is_named(name)) {
        wanted = for_profiler(pass, relocation, name, held);
    } else if (is_import && (watch = watched_import_named(name))) {
        wanted = watched_import_wrap(watch, destination(pass, relocation, name, held));
    } else if (is_import || !dso->hook || dso->hook->is_shim) {
        wanted = shims_replacement(name, !held);
        wanted = wanted || !is_import ? wanted : substitute_for(name);
    }
    if (!wanted || wanted == held)
        return;

    if (store(pass, relocation, wanted))
        pass->changed |= change;
    else if (change)
        missed(dso->path, "some of its CUDA imports cannot be written, so their calls go "
                          "unseen; build it with -fPIC");
}

static unsigned pass_over(struct dso *dso, enum load_phase phase,
                          void (*step)(struct import_pass *, const Elf64_Rela *))
{
    struct import_pass pass = {.dso = dso, .phase = phase, .relro = dso_relro(dso)};
    for (size_t i = 0; i < dso->data.count; i++)
        step(&pass, &dso->data.entries[i]);
    for (size_t i = 0; i < dso->plt.count; i++)
        step(&pass, &dso->plt.entries[i]);
    if (pass.relro_open)
        mprotect((void *)pass.relro.start, pass.relro.size, PROT_READ);
    return pass.changed;
}

unsigned imports_retarget(struct dso *dso, enum load_phase phase)
{
    dso->followed = true;
    return dso->kind == DSO_CALLER ? pass_over(dso, phase, retarget) : 0;
}

static void announce(struct import_pass *pass, const Elf64_Rela *relocation)
{
    const Elf64_Sym *symbol = &pass->dso->symbols[ELF64_R_SYM(relocation->r_info)];
    if (machine_relocation_is_address(relocation) && symbol->st_shndx == SHN_UNDEF
        && strcmp(pass->dso->strings + symbol->st_name, "__gmon_start__") == 0)
        store(pass, relocation, __gmon_start__);
}

void imports_announce_all(void)
{
    for (struct dso *dso = process_dsos(); dso; dso = dso->next) {
        if (dso->kind != DSO_IGNORED)
            pass_over(dso, BEFORE_CONSTRUCTORS, announce);
    }
}

void imports_retarget_all(void)
{
    for (struct dso *dso = process_dsos(); dso; dso = dso->next)
        imports_retarget(dso, AFTER_CONSTRUCTORS);
}

static void substitute_everywhere(void *context)
{
    for (const struct import_substitute *each = context; each->name; each++)
        array_push(&substitutes, *each);
    imports_retarget_all();
}

void imports_substitute(const struct import_substitute *list)
{
    process_with_dsos(substitute_everywhere, (void *)list);
}
