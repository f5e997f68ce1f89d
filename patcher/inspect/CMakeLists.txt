add_library(cupatch_inspect STATIC
  cuda_usage.c inspection.c lief_reader.c patched.c structure.c verify.c)
target_link_libraries(cupatch_inspect PUBLIC cupatch_bundle cupatch_cudart)

add_subdirectory(lief)
