# It runs inside other people's files with no library, so sanitizers and hardening cannot serve it.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
add_library(cupatch_loader MODULE host.c loader.c unpack.c ../attach/dso_symbols.c)
target_include_directories(cupatch_loader PRIVATE .. ../include)
target_compile_options(cupatch_loader PRIVATE
  -Wall -Wextra -Werror -O2 -ffreestanding -fno-stack-protector -fno-jump-tables -ffunction-sections
  -fno-asynchronous-unwind-tables -fno-omit-frame-pointer -fno-lto -U_FORTIFY_SOURCE
  ${CUPATCH_LOADER_OPTIONS})
target_link_options(cupatch_loader PRIVATE
  -nostdlib LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/loader.ld,--gc-sections,-z,defs,-Bsymbolic)
set_target_properties(cupatch_loader PROPERTIES
  PREFIX "" OUTPUT_NAME cupatch-loader SUFFIX ""
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/loader.ld
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CUPATCH_PRIVATE_DIR})
install(TARGETS cupatch_loader LIBRARY DESTINATION ${CUPATCH_PRIVATE_DIR})
