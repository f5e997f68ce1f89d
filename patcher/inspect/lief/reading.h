/*
 * A reading of an ELF file, as the LIEF helper prints it and as `cupatch verify` expects it: a
 * line with LIEF's version, then these in turn. Every number is an unsigned long.
 */
#ifndef CUPATCH_INSPECT_LIEF_READING_H
#define CUPATCH_INSPECT_LIEF_READING_H

#define READING_PROGRAM "cupatch-lief"

#define READING_HEADER "header: entry %#lx, %lu segments at %#lx\n"
#define READING_INTERPRETER "interpreter: %s\n"
#define READING_SEGMENT "segment: flags %lu, offset %#lx, address %#lx, size %#lx\n"
#define READING_SECTION "section %s: offset %#lx, address %#lx, size %#lx\n"
#define READING_DYNAMIC_TEXT "dynamic %#lx: %s\n"
#define READING_DYNAMIC "dynamic %#lx: %#lx\n"
#define READING_SYMBOL_START "symbol "
#define READING_SYMBOL READING_SYMBOL_START "%s: %#lx\n"

#endif
