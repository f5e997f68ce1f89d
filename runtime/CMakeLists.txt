# The library runs on its host's threads, whose stacks may be as small as 16 KiB. Without
# optimisation, functions that are inlined share no room, so only a release is held to this.
if(CMAKE_BUILD_TYPE MATCHES "Rel" AND NOT CUPATCH_SANITIZE)
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wframe-larger-than=3072>)
endif()

set(folders base api stacks cubin summary settings format arch dispatch unwind attach cuda model tools
    loader)
foreach(folder ${folders})
  add_subdirectory(${folder})
endforeach()

add_library(cupatch_runtime SHARED
  configure.c deep_calls.c early_exit.c exec.c host.c pytorch.c run_environment.c slim_zstd.c
  start.c)
# What start-up runs is linked first, so that an idle process maps few pages.
target_link_libraries(cupatch_runtime PRIVATE
  cupatch_attach cupatch_dispatch cupatch_format cupatch_settings cupatch_base cupatch_api
  cupatch_tools cupatch_stacks)
target_link_options(cupatch_runtime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--wrap=__cxa_demangle,--wrap=debug_info_open,--wrap=debug_info_find
  LINKER:-z,now,-z,relro,--as-needed)
# A debugger's `break add` must stop in the program, and not in a static function of that name here.
target_link_options(cupatch_runtime PRIVATE $<$<CONFIG:Release>:LINKER:--discard-all>)
set_target_properties(cupatch_runtime PROPERTIES
  OUTPUT_NAME cupatch
  SUFFIX .so.1
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CUPATCH_PRIVATE_DIR})
install(TARGETS cupatch_runtime LIBRARY DESTINATION ${CUPATCH_PRIVATE_DIR})

include(slim.cmake)
add_subdirectory(include)
