# Compiles a built-in allocator. nvcc marks its PTX with its own version, which an older driver
# refuses, although the code uses nothing newer than PTX 6.3 and sm_70. So the marks are lowered;
# a test has ptxas confirm them.
execute_process(
  COMMAND ${NVCC} -ptx -rdc=true -allow-unsupported-compiler -Wno-deprecated-gpu-targets
          -arch=compute_75 -I ../.. ${SOURCE} -o ${OUTPUT}.new
  RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${NVCC} failed. To build without the device allocator: -DCUPATCH_NVCC=OFF")
endif()

file(READ ${OUTPUT}.new text)
file(REMOVE ${OUTPUT}.new)
string(REGEX REPLACE "//[^\n]*" "" text "${text}")
string(REGEX REPLACE "\n[\n\t ]+" "\n" text "${text}")
string(REGEX REPLACE "\\.version [0-9.]+" ".version 6.3" text "${text}")
string(REPLACE ".target sm_75" ".target sm_70" text "${text}")
file(WRITE ${OUTPUT} "${text}")
