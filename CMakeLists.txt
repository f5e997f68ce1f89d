cmake_minimum_required(VERSION 3.18)
project(cupatch VERSION 0.2.0 LANGUAGES C ASM
        DESCRIPTION "Rewrites a CUDA program so that its calls can be seen and hooked")

set(CUPATCH_SYSROOT "" CACHE PATH "An older glibc to build against, with usr/include and lib64")
if(CUPATCH_SYSROOT)
  include(patcher/package/sysroot.cmake)
endif()

include(CTest)
include(GNUInstallDirs)
find_package(Python3 3.8 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CUPATCH_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize= takes them")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE CUPATCH_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Werror -ffunction-sections -fdata-sections)
# Unaligned, a hot loop gains or loses a tenth of its speed whenever other code moves.
add_compile_options(-falign-functions=64)
# Every machine computes the same: by default, some have an unsigned char and fuse a * b + c.
add_compile_options(-fsigned-char -ffp-contract=off)
add_link_options(LINKER:--gc-sections)
if(CUPATCH_SANITIZE)
  add_compile_options(-fsanitize=${CUPATCH_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${CUPATCH_SANITIZE})
endif()

# The build tree has the shape of an install prefix: bin/cupatch finds its libraries and helpers in
# ../lib/cupatch, so both can be moved, and the tests run against either.
set(CUPATCH_PRIVATE_DIR lib/cupatch)

add_subdirectory(runtime)
add_subdirectory(patcher)
include(patcher/package/cross/other_machine.cmake)
add_subdirectory(patcher/package)
if(BUILD_TESTING)
  add_subdirectory(fixtures)
  add_subdirectory(tests)
endif()
