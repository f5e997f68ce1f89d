/*
 * Prints LIEF's reading of a file. It is a process of its own because LIEF is optional, takes
 * several times the file's size in memory, and crashes on input that it does not expect.
 *
 * LIEF 0.9 defines `bool`, so none of our other headers can be included here.
 */
#include <stdio.h>
#include <string.h>

#include <LIEF/ELF/Binary.h>
#include <LIEF/version.h>

#include "reading.h"

/* The tags whose value names a string: DT_NEEDED, DT_SONAME, DT_RPATH and DT_RUNPATH. */
static int has_text(unsigned long tag)
{
    return tag == 1 || tag == 14 || tag == 15 || tag == 29;
}

static void print_layout(const Elf_Binary_t *binary)
{
    printf(READING_HEADER, binary->header.entrypoint,
           (unsigned long)binary->header.numberof_segments, binary->header.program_headers_offset);
    if (binary->interpreter && *binary->interpreter)
        printf(READING_INTERPRETER, binary->interpreter);
    for (Elf_Segment_t **at = binary->segments; *at; at++)
        printf(READING_SEGMENT, (unsigned long)(*at)->flags, (*at)->offset, (*at)->virtual_address,
               (*at)->virtual_size);
    for (Elf_Section_t **at = binary->sections; *at; at++)
        printf(READING_SECTION, (*at)->name, (*at)->offset, (*at)->virtual_address,
               (*at)->original_size);
}

static void print_tables(const Elf_Binary_t *binary)
{
    for (Elf_DynamicEntry_t **at = binary->dynamic_entries; *at && (*at)->tag; at++) {
        unsigned long tag = (*at)->tag;
        if (has_text(tag)) /* the four kinds have one layout */
            printf(READING_DYNAMIC_TEXT, tag, ((Elf_DynamicEntry_Library_t *)*at)->name);
        else
            printf(READING_DYNAMIC, tag, (*at)->value);
    }
    for (Elf_Symbol_t **at = binary->dynamic_symbols; *at; at++)
        printf(READING_SYMBOL, (*at)->name, (*at)->value);
}

int main(int argc, char **argv)
{
    printf("%.*s\n", (int)strcspn(LIEF_VERSION, "-"), LIEF_VERSION);
    fflush(stdout);
    const Elf_Binary_t *binary = argc == 2 ? elf_parse(argv[1]) : NULL;
    if (!binary)
        return 1;
    print_layout(binary);
    print_tables(binary);
    return fflush(stdout) != 0;
}
