file(GLOB sources CONFIGURE_DEPENDS
  *.c fail/*.c gpu_time/*.c memcheck/*.c output/*.c record/*.c sources/*.c stats/*.c swap/*.c trace/*.c
  watch/*.c)
add_library(cupatch_tools STATIC ${sources})
target_link_libraries(cupatch_tools PUBLIC cupatch_model cupatch_recording cupatch_device_malloc)
add_subdirectory(device_malloc)
