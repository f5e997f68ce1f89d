# Only the decompressors are linked in, so the hooks library still needs libc alone.
add_library(cupatch_cubin STATIC bind.c code_addresses.c contents.c cubin.c detour.c device_image.c
  device_kernels.c draft.c loaded_image.c needs.c ptx.c ptx_uses.c variables.c whole_image.c)
target_link_libraries(cupatch_cubin PUBLIC cupatch_base PRIVATE -l:libzstd.a -l:liblz4.a)
