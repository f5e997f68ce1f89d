add_library(cupatch_device_malloc STATIC
  builtin.c context_allocator.c contexts.c device_malloc.c embedded.S heap_errors.c loads.c rebind.c
  source.c wrapper.c)
target_link_libraries(cupatch_device_malloc PUBLIC cupatch_model)

# The built-in allocators travel as PTX, which the driver compiles for whichever GPU it meets.
find_program(CUPATCH_NVCC nvcc HINTS $ENV{CUDA_HOME}/bin PATHS /usr/local/cuda/bin)
file(GLOB headers CONFIGURE_DEPENDS device/*.h device/*.cuh)
if(CUPATCH_NVCC)
  foreach(name builtin check)
    set(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx)
    add_custom_command(
      OUTPUT ${${name}}
      COMMAND ${CMAKE_COMMAND} -DNVCC=${CUPATCH_NVCC} -DSOURCE=device/${name}.cu
              -DOUTPUT=${${name}} -P builtin.cmake
      WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
      DEPENDS builtin.cmake device/${name}.cu ${headers} ../../cuda/check_kernels.h
      COMMENT "Compiling the device allocator ${name}.cu to PTX"
      VERBATIM)
  endforeach()
else()
  message(STATUS "No nvcc: this build will refuse CUPATCH_DEVICE_MALLOC=stats, pool and check")
  set(builtin ${CMAKE_CURRENT_BINARY_DIR}/none.ptx)
  set(check ${builtin})
  file(GENERATE OUTPUT ${builtin} CONTENT "")
endif()

set(anchor ${CMAKE_CURRENT_SOURCE_DIR}/device/anchor.ptx)
set(detours ${CMAKE_CURRENT_SOURCE_DIR}/device/detours.ptx)
set(runtime ${CMAKE_CURRENT_SOURCE_DIR}/device/device_runtime.ptx)
set_source_files_properties(embedded.S PROPERTIES
  COMPILE_DEFINITIONS
  "ANCHOR=\"${anchor}\";BUILTIN=\"${builtin}\";CHECK=\"${check}\";DETOURS=\"${detours}\";RUNTIME=\"${runtime}\"")
set_property(SOURCE embedded.S PROPERTY OBJECT_DEPENDS
  ${anchor} ${builtin} ${check} ${detours} ${runtime})
