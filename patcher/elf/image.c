#include "elf/image.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool refuse_truncated(const struct elf_image *image, const char *part, struct error *error)
{
    return error_set(error,
                     "the file ends at byte %" PRIu64 ", before the end of %s; "
                     "it may be an unfinished copy",
                     image->size, part);
}

static void *copy_table(const struct elf_image *image, uint64_t offset, size_t size,
                        const char *part, struct error *error)
{
    if (!elf_at_offset(image, offset, size)) {
        refuse_truncated(image, part, error);
        return NULL;
    }
    void *table = malloc(size ? size : 1);
    if (table && elf_copy_offset(image, offset, table, size))
        return table;
    error_format(error, "cannot read %s: %m", part);
    free(table);
    return NULL;
}

static bool check_load(const struct elf_image *image, size_t index, struct error *error)
{
    const Elf64_Phdr *load = &image->segments[index];
    if (load->p_filesz && !elf_at_offset(image, load->p_offset, load->p_filesz))
        return error_set(error,
                         "the file ends at byte %" PRIu64 ", %s segment %zu; "
                         "it may be an unfinished copy",
                         image->size, load->p_offset < image->size ? "inside" : "before", index);
    if (load->p_filesz > load->p_memsz || load->p_vaddr >= ELF_MAX_ADDRESS
        || load->p_memsz > ELF_MAX_ADDRESS - load->p_vaddr)
        return error_set(error, "segment %zu has an impossible size; the file is damaged", index);
    return true;
}

static bool read_segments(struct elf_image *image, struct error *error)
{
    const Elf64_Ehdr *header = &image->header;
    if (header->e_phentsize != sizeof(Elf64_Phdr) || header->e_phnum == 0)
        return error_set(error, "it has no usable program headers; the file is damaged");
    if (header->e_phnum > ELF_MAX_SEGMENTS)
        return error_set(error, "it claims %u segments; the limit is %d", header->e_phnum,
                         ELF_MAX_SEGMENTS);

    image->segments = copy_table(image, header->e_phoff, header->e_phnum * sizeof(Elf64_Phdr),
                                 "the program headers", error);
    if (!image->segments)
        return false;
    image->segment_count = header->e_phnum;
    for (size_t i = 0; i < image->segment_count; i++)
        if (image->segments[i].p_type == PT_LOAD && !check_load(image, i, error))
            return false;
    return true;
}

/* The loader ignores section headers, so nonsense there is no reason to refuse a file. */
static bool read_sections(struct elf_image *image, struct error *error)
{
    const Elf64_Ehdr *header = &image->header;
    if (!header->e_shoff || header->e_shentsize != sizeof(Elf64_Shdr)
        || header->e_shnum > ELF_MAX_SECTIONS || header->e_shstrndx >= header->e_shnum)
        return true;

    image->sections = copy_table(image, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr),
                                 "the section headers", error);
    if (!image->sections)
        return false;
    const Elf64_Shdr *names = &image->sections[header->e_shstrndx];
    if (names->sh_type == SHT_STRTAB && elf_at_offset(image, names->sh_offset, names->sh_size))
        image->section_count = header->e_shnum;
    return true;
}

static bool refuse_static(struct error *error)
{
    return error_set(error, "a fully static program, which can load no library; "
                            "link it without -static");
}

static bool read_dynamic(struct elf_image *image, struct error *error)
{
    const Elf64_Phdr *segment = elf_segment(image, PT_DYNAMIC);
    if (!segment)
        return refuse_static(error);
    if (segment->p_filesz == 0)
        return error_set(error, "it holds only debug information; patch the program itself");
    uint64_t count = segment->p_filesz / sizeof(Elf64_Dyn);
    if (count > ELF_MAX_DYNAMIC)
        return error_set(error, "it claims %" PRIu64 " dynamic entries; the limit is %d", count,
                         ELF_MAX_DYNAMIC);
    const void *bytes = elf_at(image, segment->p_vaddr, segment->p_filesz);
    if (!bytes)
        return error_set(error, "the dynamic table is in no loaded segment; the file is damaged");

    image->dynamic = copy_table(image, elf_offset_of(image, bytes), count * sizeof(Elf64_Dyn),
                                "the dynamic table", error);
    if (!image->dynamic)
        return false;
    while (image->dynamic_count < count && image->dynamic[image->dynamic_count].d_tag != DT_NULL)
        image->dynamic_count++;
    if (image->dynamic_count == count)
        return error_set(error, "the dynamic table has no end; the file is damaged");
    return true;
}

static bool check_dynamic(const struct elf_image *image, struct error *error)
{
    /* A static PIE from an old linker has no DF_1_PIE, but DT_DEBUG and no needs. */
    bool stands_alone = elf_dynamic(image, DT_DEBUG) && !elf_dynamic(image, DT_NEEDED);
    if ((elf_is_program(image) || stands_alone) && !elf_segment(image, PT_INTERP))
        return refuse_static(error);

    uint64_t size = elf_dynamic_value(image, DT_STRSZ);
    const char *strings = elf_at(image, elf_dynamic_value(image, DT_STRTAB), size);
    if (!elf_dynamic(image, DT_STRTAB) || !strings || size == 0)
        return error_set(error, "the dynamic string table is missing; the file is damaged");

    for (size_t i = 0; i < image->dynamic_count; i++) {
        if (elf_tag_has_text(image->dynamic[i].d_tag)
            && !elf_dynamic_string(image, image->dynamic[i].d_un.d_val))
            return error_set(error, "dynamic entry %zu names no string; the file is damaged", i);
    }
    return true;
}

static bool read_tables(struct elf_image *image, struct error *error)
{
    if (!elf_identify(image->bytes, image->size, &image->arch, error))
        return false;
    memcpy(&image->header, image->bytes, sizeof image->header);
    return read_segments(image, error) && read_sections(image, error) && read_dynamic(image, error)
        && check_dynamic(image, error);
}

static bool map_file(struct elf_image *image, int fd, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_set(error, "cannot read it: %m");
    if (S_ISDIR(status.st_mode))
        return error_set(error, "a folder, not an ELF file; name a file in it");
    if (!S_ISREG(status.st_mode))
        return error_set(error, "not a regular file; copy it to one first");
    if (status.st_size == 0)
        return error_set(error, "the file is empty; it may be an unfinished copy");

    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return error_set(error, "cannot read it: %m");
    *image = (struct elf_image){
        .bytes = bytes, .size = (uint64_t)status.st_size, .fd = fd, .mapped = true};
    return true;
}

static bool adopt_file(struct elf_image *image, int fd, struct error *error)
{
    *image = (struct elf_image){0};
    if (fd < 0)
        return error_set(error, "cannot open it: %m");
    if (map_file(image, fd, error))
        return read_tables(image, error);
    close(fd);
    return false;
}

bool elf_open(struct elf_image *image, const char *path, struct error *error)
{
    /* Without O_NONBLOCK, a named pipe would wait for a writer. */
    return adopt_file(image, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), error);
}

bool elf_open_fd(struct elf_image *image, int fd, struct error *error)
{
    return adopt_file(image, fcntl(fd, F_DUPFD_CLOEXEC, 0), error);
}

bool elf_open_memory(struct elf_image *image, const void *bytes, size_t size, struct error *error)
{
    *image = (struct elf_image){.bytes = bytes, .size = size};
    return read_tables(image, error);
}

void elf_close(struct elf_image *image)
{
    if (image->mapped) {
        munmap((void *)image->bytes, image->size);
        close(image->fd);
    }
    free(image->segments);
    free(image->sections);
    free(image->dynamic);
    *image = (struct elf_image){0};
}
