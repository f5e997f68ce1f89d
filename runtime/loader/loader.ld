/* All that the patcher copies is one section, which starts with room for a struct loader_plan. */
ENTRY(loader_start)
SECTIONS
{
    . = SIZEOF_HEADERS;
    .text ALIGN(64) : {
        HIDDEN(loader_plan = .);
        . += 128;
        *(.text .text.* .rodata .rodata.*)
    } = 0
    . = ALIGN(CONSTANT(MAXPAGESIZE));
    .data : { *(.data .data.* .bss .bss.*) }
    .rela.dyn : { *(.rela.*) }
    ASSERT(SIZEOF(.data) + SIZEOF(.rela.dyn) == 0, "the loader can have no variable or relocation")
}
