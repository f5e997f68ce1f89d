add_library(cupatch_device_malloc STATIC
  builtin.c context_allocator.c contexts.c device_malloc.c embedded.S idle.c loads.c rebind.c
  source.c wrapper.c)
target_link_libraries(cupatch_device_malloc PUBLIC cupatch_model)

# The built-in allocator travels as PTX, which the driver compiles for whichever GPU it meets.
set(builtin ${CMAKE_CURRENT_BINARY_DIR}/builtin.ptx)
find_program(CUPATCH_NVCC nvcc HINTS $ENV{CUDA_HOME}/bin PATHS /usr/local/cuda/bin)
if(CUPATCH_NVCC)
  add_custom_command(
    OUTPUT ${builtin}
    COMMAND ${CMAKE_COMMAND} -DNVCC=${CUPATCH_NVCC} -DOUTPUT=${builtin} -P builtin.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS builtin.cmake device/allocator.h device/builtin.cu device/machine.cuh device/pages.h
            device/pool.h device/sizes.h device/state.h device/warp.h
    COMMENT "Compiling the device allocator to PTX"
    VERBATIM)
else()
  message(STATUS "No nvcc: this build will refuse CUPATCH_DEVICE_MALLOC=stats and pool")
  set(builtin ${CMAKE_CURRENT_BINARY_DIR}/none.ptx)
  file(GENERATE OUTPUT ${builtin} CONTENT "")
endif()

set(anchor ${CMAKE_CURRENT_SOURCE_DIR}/device/anchor.ptx)
set(detours ${CMAKE_CURRENT_SOURCE_DIR}/device/detours.ptx)
set(runtime ${CMAKE_CURRENT_SOURCE_DIR}/device/device_runtime.ptx)
set_source_files_properties(embedded.S PROPERTIES
  COMPILE_DEFINITIONS
  "ANCHOR=\"${anchor}\";BUILTIN=\"${builtin}\";DETOURS=\"${detours}\";RUNTIME=\"${runtime}\"")
set_property(SOURCE embedded.S PROPERTY OBJECT_DEPENDS ${anchor} ${builtin} ${detours} ${runtime})
