add_library(cupatch_bundle STATIC bundle.c bundled_files.c cargo.c origin.c)
target_include_directories(cupatch_bundle SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(cupatch_bundle PUBLIC cupatch_elf cupatch_files cupatch_format PRIVATE -l:liblz4.a)
