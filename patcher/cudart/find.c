#include "cudart/internal.h"

#include <stdlib.h>
#include <string.h>

#define MAX_COPIES 64

/* Adds the run, if it is a cudart. A loader or a tracer can have a run that looks much the same,
 * but it has no version of its own, and its registration functions are wrappers like the rest. */
static void add_copy(struct finder *finder, const struct named_run *run)
{
    unsigned version = version_of(finder, run);
    size_t anchor = named_find_nearby(finder, run, NAMELESS_ANCHOR);
    if (!version && !nameless_present(finder, run, anchor))
        return;
    nameless_add_all(finder, run, anchor, version);
    named_add_all(finder, run);
    array_push(&finder->results->versions, version);
}

static bool add_copies(struct finder *finder, struct error *error)
{
    const struct cudart_search *results = finder->results;
    struct named_run run = {0};
    bool done = true;
    for (size_t cursor = 0; done && named_next_run(finder, &cursor, &run);) {
        done = finder->decoder.scratch || finder->arch->open_decoder(&finder->decoder, error);
        if (done)
            add_copy(finder, &run);
        if (results->versions.count > MAX_COPIES)
            done = error_set(error, "it holds more than %d CUDA runtimes", MAX_COPIES);
    }
    if (run.functions.failed || results->versions.failed || results->entries.failed
        || results->skips.failed)
        done = error_set(error, "out of memory");
    array_free(&run.functions);
    return done;
}

/* For a file in which no cudart was found: the reason to think that it has one, or NULL. */
static const char *suspicion(const struct finder *finder)
{
    const struct elf_image *image = finder->image;
    if (elf_section(image, ".nvFatBinSegment") && !elf_imports(image, "__cudaRegisterFatBinary"))
        return finder->functions.count
                 ? "it has device code but no CUDA runtime that cupatch knows, so only its driver "
                   "calls will be seen"
                 : "it has device code but no .eh_frame_hdr to find its CUDA runtime by, so only "
                   "its driver calls will be seen; link it with --eh-frame-hdr";
    if (!finder->functions.count && elf_imports(image, "dlvsym"))
        return "it has no .eh_frame_hdr, so a static CUDA runtime in it cannot be found; link it "
               "with --eh-frame-hdr";
    return NULL;
}

static int by_address(const void *left, const void *right)
{
    uint64_t first = ((const struct cudart_entry *)left)->address;
    uint64_t second = ((const struct cudart_entry *)right)->address;
    return (first > second) - (first < second);
}

/* Sorts the entries and refuses overlaps: an unsorted .eh_frame_hdr can give a function twice. */
static bool sort_entries(struct cudart_search *search, struct error *error)
{
    struct cudart_entry *entries = search->entries.items;
    if (search->entries.count)
        qsort(entries, search->entries.count, sizeof *entries, by_address);
    for (size_t i = 1; i < search->entries.count; i++) {
        const struct redirect *previous = &entries[i - 1].redirect;
        if (previous->address + previous->size > entries[i].address)
            return error_set(error, "its .eh_frame_hdr is out of order; the file is damaged");
    }
    return true;
}

bool cudart_find(struct cudart_search *search, const struct elf_image *image, struct error *error)
{
    *search = (struct cudart_search){0};
    struct finder finder = {image, image->arch, elf_functions(image), .results = search};
    bool done = add_copies(&finder, error);
    search->warning = search->versions.count ? NULL : suspicion(&finder);
    finder.arch->close_decoder(&finder.decoder);
    elf_release(image);
    return done && sort_entries(search, error);
}

void cudart_search_free(struct cudart_search *search)
{
    array_free(&search->versions);
    array_free(&search->entries);
    array_free(&search->skips);
}
