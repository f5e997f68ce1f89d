#include "bundle/bundle.h"

#include <lz4hc.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/io.h"

/* What LZ4 can make of one byte, at most. */
#define MAX_EXPANSION 255

static bool take_loader(struct cargo *cargo, const char *path, const struct arch *arch,
                        struct error *error)
{
    struct elf_image image;
    bool opened = elf_open(&image, path, error);
    const Elf64_Shdr *code = opened ? elf_section(&image, LOADER_FILE_SECTION) : NULL;
    const void *bytes = code ? elf_at_offset(&image, code->sh_offset, code->sh_size) : NULL;
    cargo->entry = code ? image.header.e_entry - code->sh_addr : 0;
    bool done = bytes && image.arch == arch && cargo->entry >= sizeof(struct loader_plan)
             && cargo->entry < code->sh_size;
    if (done)
        buffer_append(&cargo->loader, bytes, code->sh_size);
    elf_close(&image);
    return done || error_set(error, "%s: missing or damaged; install cupatch again", path);
}

static void pack_library(struct cargo *cargo, const struct buffer *library)
{
    LZ4_streamHC_t *stream = LZ4_createStreamHC();
    struct buffer *out = &cargo->bytes;
    out->failed |= !stream;
    if (stream)
        LZ4_resetStreamHC_fast(stream, LZ4HC_CLEVEL_MAX);
    for (size_t at = 0; at < library->size && !out->failed; at += PACKED_BLOCK) {
        int size = (int)(library->size - at < PACKED_BLOCK ? library->size - at : PACKED_BLOCK);
        int bound = LZ4_compressBound(size);
        uint32_t packed = 0;
        char *room = buffer_extend(out, sizeof packed + (size_t)bound);
        if (!room)
            break;
        packed = (uint32_t)LZ4_compress_HC_continue(stream, library->data + at,
                                                    room + sizeof packed, size, bound);
        memcpy(room, &packed, sizeof packed);
        buffer_truncate(out, out->size - (size_t)bound + packed);
    }
    LZ4_freeStreamHC(stream);
    cargo->packed_size = out->size;
    cargo->library_size = library->size;
}

static bool read_into(struct buffer *out, const char *path, struct error *error)
{
    return read_file(out, path) || error_set(error, "%s: cannot read it: %m", path);
}

bool cargo_collect(struct cargo *cargo, const struct bundled_files *bundled, struct error *error)
{
    struct path path;
    struct buffer library = {0};
    bool done = bundle_hooks_library(bundled->arch, &path, error)
             && take_loader(cargo, path_join(path_folder(path.text).text, LOADER_FILE).text,
                            bundled->arch, error)
             && read_into(&library, path.text, error);
    if (done)
        pack_library(cargo, &library);
    buffer_free(&library);

    const char *source = NULL;
    for (const char *name = NULL; done && (name = lines_next(&bundled->files, name));) {
        size_t start = cargo->bytes.size;
        source = lines_next(&bundled->sources, source);
        done = read_into(&cargo->bytes, source, error);
        array_push(&cargo->files, {name, start, cargo->bytes.size - start});
    }
    return done
        && (!(cargo->bytes.failed || cargo->loader.failed || cargo->files.failed)
            || error_set(error, "out of memory"));
}

void cargo_free(struct cargo *cargo)
{
    buffer_free(&cargo->loader);
    buffer_free(&cargo->bytes);
    array_free(&cargo->files);
}

/* With liblz4, and so not with the loader's own decoder. */
static bool unpack_library(const char *in, size_t left, char *out, size_t size)
{
    for (size_t at = 0; at < size; at += PACKED_BLOCK) {
        int wanted = (int)(size - at < PACKED_BLOCK ? size - at : PACKED_BLOCK);
        int history = at ? PACKED_HISTORY : 0;
        uint32_t packed = 0;
        if (left < sizeof packed)
            return false;
        memcpy(&packed, in, sizeof packed);
        if (packed > left - sizeof packed || packed > INT32_MAX
            || LZ4_decompress_safe_usingDict(in + sizeof packed, out + at, (int)packed, wanted,
                                             out + at - history, history)
                   != wanted)
            return false;
        in += sizeof packed + packed;
        left -= sizeof packed + packed;
    }
    return left == 0;
}

static bool has_hooks_library(const struct elf_image *image, const struct loader_plan *plan)
{
    struct elf_image library = {0};
    struct error unused;
    const char *packed = elf_at(image, plan->library, plan->packed_size);
    char *bytes = packed && plan->library_size / MAX_EXPANSION < plan->packed_size
                    ? malloc(plan->library_size)
                    : NULL;
    bool sound = bytes && unpack_library(packed, plan->packed_size, bytes, plan->library_size)
              && elf_open_memory(&library, bytes, plan->library_size, &unused)
              && library.arch == image->arch && elf_section(&library, RUNTIME_NOTE_SECTION);
    elf_close(&library);
    free(bytes);
    return sound;
}

void cargo_check(const struct elf_image *image, const struct manifest *manifest,
                 struct lines *problems)
{
    struct loader_plan plan;
    if (!elf_copy(image, manifest->loader, &plan, sizeof plan) || !has_hooks_library(image, &plan))
        lines_add(problems, "the hooks library in it is damaged");

    /* A name with a slash is that of a file in a folder, which has one hash for them all. */
    for (size_t i = 0; i < manifest->carried_count; i++) {
        const struct manifest_carried *row = &manifest->carried[i];
        const char *name = manifest_string(manifest, row->name);
        const void *bytes = row->size ? elf_at(image, row->address, row->size) : "";
        if (!bytes || (!strchr(name, '/') && !is_named_for(name, XXH3_64bits(bytes, row->size))))
            lines_add(problems, "%s has changed since it was stored in it", name);
    }
}
