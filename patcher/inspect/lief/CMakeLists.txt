# Optional: without it, `cupatch verify` does its other checks and says so.
if(CUPATCH_SYSROOT)
  return() # the system's LIEF needs the system's glibc and libstdc++
endif()
find_path(LIEF_INCLUDE_DIR LIEF/ELF/Binary.h)
find_library(LIEF_LIBRARY LIEF)
if(NOT LIEF_INCLUDE_DIR OR NOT LIEF_LIBRARY)
  message(STATUS "LIEF's C API was not found, so cupatch verify has no second reader")
  return()
endif()

add_executable(cupatch-lief main.c)
target_include_directories(cupatch-lief SYSTEM PRIVATE ${LIEF_INCLUDE_DIR})
target_link_libraries(cupatch-lief PRIVATE ${LIEF_LIBRARY})
set_target_properties(cupatch-lief PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CUPATCH_PRIVATE_DIR}
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS cupatch-lief RUNTIME DESTINATION ${CUPATCH_PRIVATE_DIR})
