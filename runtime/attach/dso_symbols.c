#include "attach/dso.h"

#include <string.h>

#define VERSION_HIDDEN 0x8000U

uintptr_t dso_dynamic_value(const struct dso *dso, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = dso->dynamic; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    }
    return 0;
}

const void *dso_dynamic_address(const struct dso *dso, Elf64_Sxword tag, uintptr_t bias)
{
    uintptr_t value = dso_dynamic_value(dso, tag);
    return value ? (const void *)(value + bias) : NULL;
}

void dso_read_symbols(struct dso *dso, uintptr_t bias)
{
    dso->needed_versions = dso_dynamic_address(dso, DT_VERNEED, dso->base);
    dso->defined_versions = dso_dynamic_address(dso, DT_VERDEF, dso->base);
    dso->symbols = dso_dynamic_address(dso, DT_SYMTAB, bias);
    dso->strings = dso_dynamic_address(dso, DT_STRTAB, bias);
    dso->gnu_hash = dso_dynamic_address(dso, DT_GNU_HASH, bias);
    dso->hash = dso_dynamic_address(dso, DT_HASH, bias);
    dso->versions = dso_dynamic_address(dso, DT_VERSYM, bias);
    uintptr_t soname = dso_dynamic_value(dso, DT_SONAME);
    if (soname)
        dso->soname = dso->strings + soname;
}

const char *dso_needed_version(const struct dso *dso, size_t symbol)
{
    const char *file = dso->versions ? dso->needed_versions : NULL;
    while (file) {
        const Elf64_Verneed *need = (const void *)file;
        const char *at = file + need->vn_aux;
        for (size_t i = 0; i < need->vn_cnt; i++) {
            const Elf64_Vernaux *version = (const void *)at;
            if (version->vna_other == (dso->versions[symbol] & ~VERSION_HIDDEN))
                return dso->strings + version->vna_name;
            at += version->vna_next;
        }
        file = need->vn_next ? file + need->vn_next : NULL;
    }
    return NULL;
}

static const char *defined_version(const struct dso *dso, size_t symbol)
{
    const char *at = dso->versions ? dso->defined_versions : NULL;
    while (at) {
        const Elf64_Verdef *version = (const void *)at;
        if (version->vd_ndx == (dso->versions[symbol] & ~VERSION_HIDDEN)
            && !(version->vd_flags & VER_FLG_BASE))
            return dso->strings + ((const Elf64_Verdaux *)(at + version->vd_aux))->vda_name;
        at = version->vd_next ? at + version->vd_next : NULL;
    }
    return NULL;
}

/* What a search is for. */
struct wanted_symbol {
    const char *name;
    const char *version;
    bool may_be_data;
};

static void *address_of(const struct dso *dso, size_t index, bool may_be_data)
{
    const Elf64_Sym *symbol = &dso->symbols[index];
    unsigned type = ELF64_ST_TYPE(symbol->st_info);
    bool exported = symbol->st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL;
    return exported
                && (type == STT_FUNC || type == STT_NOTYPE || (may_be_data && type == STT_OBJECT))
             ? (void *)(dso->base + symbol->st_value)
             : NULL;
}

static void *match(const struct dso *dso, size_t index, const struct wanted_symbol *wanted)
{
    const char *version = wanted->version;
    if (strcmp(dso->strings + dso->symbols[index].st_name, wanted->name) != 0)
        return NULL;
    const char *defined = defined_version(dso, index);
    bool fits =
        !defined
        || (version ? strcmp(defined, version) == 0 : !(dso->versions[index] & VERSION_HIDDEN));
    return fits ? address_of(dso, index, wanted->may_be_data) : NULL;
}

struct gnu_hash {
    uint32_t bucket_count;
    uint32_t first_symbol;
    const uint32_t *buckets;
    const uint32_t *chains;
};

static struct gnu_hash gnu_hash_of(const struct dso *dso)
{
    const uint32_t *header = dso->gnu_hash;
    const uint32_t *buckets = header + 4 + (size_t)header[2] * 2;
    return (struct gnu_hash){header[0], header[1], buckets, buckets + header[0]};
}

uint64_t dso_hash_name(const char *name)
{
    uint64_t hash = 5381;
    for (; *name; name++)
        hash = hash * 33 + (unsigned char)*name;
    return hash;
}

static void *find_by_gnu_hash(const struct dso *dso, const struct wanted_symbol *wanted)
{
    uint32_t hash = (uint32_t)dso_hash_name(wanted->name);
    struct gnu_hash table = gnu_hash_of(dso);
    uint32_t index = table.bucket_count ? table.buckets[hash % table.bucket_count] : 0;
    for (; index != 0; index++) {
        uint32_t link = table.chains[index - table.first_symbol];
        void *address = (link ^ hash) <= 1 ? match(dso, index, wanted) : NULL;
        if (address || link & 1)
            return address;
    }
    return NULL;
}

static void *find_by_sysv_hash(const struct dso *dso, const struct wanted_symbol *wanted)
{
    uint32_t hash = 0;
    for (const char *c = wanted->name; *c; c++) {
        hash = (hash << 4) + (unsigned char)*c;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }

    uint32_t bucket_count = dso->hash[0];
    const uint32_t *buckets = dso->hash + 2;
    void *address = NULL;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index != 0 && !address;
         index = buckets[bucket_count + index])
        address = match(dso, index, wanted);
    return address;
}

static void *find(const struct dso *dso, const struct wanted_symbol *wanted)
{
    if (dso->gnu_hash)
        return find_by_gnu_hash(dso, wanted);
    return dso->hash ? find_by_sysv_hash(dso, wanted) : NULL;
}

void *dso_find(const struct dso *dso, const char *name, const char *version)
{
    return find(dso, &(struct wanted_symbol){name, version, false});
}

void *dso_find_any(const struct dso *dso, const char *name)
{
    return find(dso, &(struct wanted_symbol){name, NULL, true});
}

static bool names(const struct dso *dso, struct dso_relocations relocations, const char *name)
{
    for (size_t i = 0; i < relocations.count; i++) {
        const Elf64_Sym *symbol = &dso->symbols[ELF64_R_SYM(relocations.entries[i].r_info)];
        if (strcmp(dso->strings + symbol->st_name, name) == 0)
            return true;
    }
    return false;
}

bool dso_imports(const struct dso *dso, const char *name)
{
    return names(dso, dso->data, name) || names(dso, dso->plt, name);
}

/* A GNU table has no count: the chain that starts last ends at the last symbol. */
static size_t symbol_count(const struct dso *dso)
{
    if (!dso->gnu_hash)
        return dso->hash ? dso->hash[1] : 0;

    struct gnu_hash table = gnu_hash_of(dso);
    uint32_t last = 0;
    for (uint32_t i = 0; i < table.bucket_count; i++)
        last = table.buckets[i] > last ? table.buckets[i] : last;
    while (last != 0 && !(table.chains[last - table.first_symbol] & 1))
        last++;
    return (size_t)last + 1;
}

const char *dso_next_export(const struct dso *dso, size_t *cursor, void **address)
{
    size_t index = *cursor ? *cursor : symbol_count(dso);
    while (index-- > 1) {
        *address = address_of(dso, index, false);
        if (*address) {
            *cursor = index;
            return dso->strings + dso->symbols[index].st_name;
        }
    }
    return NULL;
}
