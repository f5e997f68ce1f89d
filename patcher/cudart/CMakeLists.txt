add_library(cupatch_cudart STATIC constructors.c find.c finder.c named.c nameless.c version.c)
target_link_libraries(cupatch_cudart PUBLIC cupatch_elf)
