add_library(cupatch_elf STATIC
  c_library.c dynamic.c extension.c frames.c functions.c identify.c image.c libraries.c lookup.c
  placement.c relocations.c room.c symbols.c writes.c)
target_link_libraries(cupatch_elf PUBLIC cupatch_arch PRIVATE cupatch_format)
