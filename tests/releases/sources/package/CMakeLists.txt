# Uses each name of the CMake package.
cmake_minimum_required(VERSION 3.18)
project(user C)
enable_testing()
find_package(cupatch 0.1 REQUIRED)

add_library(hook MODULE ../hook.c)
target_include_directories(hook PRIVATE "$ENV{FIXTURES}/driver")
target_link_libraries(hook PRIVATE cupatch::hook)

add_executable(app IMPORTED)
set_target_properties(app PROPERTIES IMPORTED_LOCATION "${CMAKE_BINARY_DIR}/../original")

add_test(NAME command COMMAND cupatch::cupatch --version)
cupatch_add_test(app)
cupatch_add_test(app NAME every-keyword HOOKS hook SET FILTER=cuInit IMPORTS_ONLY ARGS again
                 FILES written IGNORE pattern MIN_CALLS 7 TIMEOUT 9s WORKING_DIRECTORY /)
