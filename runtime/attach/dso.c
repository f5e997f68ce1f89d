#include "attach/dso.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arch/machine.h"

#define STAMP DT_CUPATCH

static struct dso_relocations relocations_of(const Elf64_Rela *entries, size_t size, size_t skip)
{
    size_t count = size / sizeof *entries;
    return entries && skip < count ? (struct dso_relocations){entries + skip, count - skip}
                                   : (struct dso_relocations){0};
}

static void read_dynamic(struct dso *dso, const Elf64_Phdr *segment)
{
    dso->dynamic = (const void *)(dso->base + segment->p_vaddr);
    dso->manifest = dso_dynamic_address(dso, DT_CUPATCH, dso->base);

    /* The loader has added the base to the following entries, if it could write to them. */
    uintptr_t bias = segment->p_flags & PF_W ? 0 : dso->base;
    dso_read_symbols(dso, bias);
    dso->data =
        relocations_of(dso_dynamic_address(dso, DT_RELA, bias), dso_dynamic_value(dso, DT_RELASZ),
                       dso_dynamic_value(dso, DT_RELACOUNT));
    dso->plt = relocations_of(dso_dynamic_address(dso, DT_JMPREL, bias),
                              dso_dynamic_value(dso, DT_PLTRELSZ), 0);

    dso->plt_entry_size = dso_dynamic_value(dso, MACHINE_PLT_ENTRY_TAG);
    dso->has_constructors =
        dso_dynamic_value(dso, DT_INIT) || dso_dynamic_value(dso, DT_INIT_ARRAYSZ);
}

static uint64_t fingerprint_of(const struct dso *dso)
{
    struct manifest manifest;
    uint64_t sum = 0;
    dso_manifest(dso, &manifest);
    for (size_t i = 0; i < manifest.entry_count; i++)
        sum = sum * 31 + manifest.entries[i].address;
    for (size_t i = 0; i < dso->segment_count; i++)
        sum = (sum * 31 + dso->segments[i].p_vaddr) * 31 + dso->segments[i].p_memsz;
    for (const Elf64_Dyn *entry = dso->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        sum = sum * 31 + entry->d_un.d_val;
    return sum;
}

void dso_read(struct dso *dso, const struct dl_phdr_info *info)
{
    dso->base = info->dlpi_addr;
    dso->segments = info->dlpi_phdr;
    dso->segment_count = info->dlpi_phnum;
    dso->soname = basename(dso->path);
    for (size_t i = 0; i < dso->segment_count; i++) {
        if (dso->segments[i].p_type == PT_DYNAMIC)
            read_dynamic(dso, &dso->segments[i]);
    }
    dso->fingerprint = fingerprint_of(dso);
}

const Elf64_Phdr *dso_segment(const struct dso *dso, const void *address)
{
    for (size_t i = 0; i < dso->segment_count; i++) {
        const Elf64_Phdr *segment = &dso->segments[i];
        uintptr_t offset = (uintptr_t)address - dso->base - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz)
            return segment;
    }
    return NULL;
}

struct page_range dso_relro(const struct dso *dso)
{
    struct page_range relro = {0};
    uintptr_t page_mask = ~((uintptr_t)getpagesize() - 1);
    for (size_t i = 0; i < dso->segment_count; i++) {
        const Elf64_Phdr *segment = &dso->segments[i];
        if (segment->p_type == PT_GNU_RELRO) {
            uintptr_t start = dso->base + segment->p_vaddr;
            relro.start = start & page_mask;
            relro.size = ((start + segment->p_memsz) & page_mask) - relro.start;
        }
    }
    return relro;
}

/* The value of the entry that ends the dynamic section, which ELF says is ignored. */
static Elf64_Xword *stamp_place(const struct dso *dso)
{
    const Elf64_Dyn *entry = dso->dynamic;
    while (entry && entry->d_tag != DT_NULL)
        entry++;
    return entry ? (Elf64_Xword *)&entry->d_un.d_val : NULL;
}

bool dso_stamp(const struct dso *dso)
{
    Elf64_Xword *place = stamp_place(dso);
    const Elf64_Phdr *segment = place ? dso_segment(dso, place) : NULL;
    struct page_range relro = dso_relro(dso);
    bool is_protected = (uintptr_t)place - relro.start < relro.size;
    if (!segment || !(segment->p_flags & PF_W)
        || (is_protected && mprotect((void *)relro.start, relro.size, PROT_READ | PROT_WRITE) != 0))
        return false;
    *place = STAMP;
    if (is_protected)
        mprotect((void *)relro.start, relro.size, PROT_READ);
    return true;
}

bool dso_has_stamp(const struct dso *dso)
{
    const Elf64_Xword *place = stamp_place(dso);
    return place && *place == STAMP;
}

enum manifest_status dso_manifest(const struct dso *dso, struct manifest *manifest)
{
    const Elf64_Phdr *segment = dso->manifest ? dso_segment(dso, dso->manifest) : NULL;
    size_t available =
        segment ? dso->base + segment->p_vaddr + segment->p_memsz - (uintptr_t)dso->manifest : 0;
    return manifest_read(manifest, dso->manifest, available);
}
