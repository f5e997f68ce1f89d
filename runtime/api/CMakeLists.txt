set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(generated ${folder}/packed.c ${folder}/counts.h ${folder}/driver.h ${folder}/meanings.h)
file(GLOB inputs CONFIGURE_DEPENDS tables/*.txt tools/*.py)
add_custom_command(
  OUTPUT ${generated}
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/tools/generate.py ${folder}
  DEPENDS ${inputs}
  COMMENT "Packing the CUDA API tables"
  VERBATIM)

add_library(cupatch_api STATIC
  filter.c print.c shortcut.c table.c unpack.c values.c walk.c ${generated})
target_include_directories(cupatch_api SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cupatch_api PUBLIC cupatch_base)
