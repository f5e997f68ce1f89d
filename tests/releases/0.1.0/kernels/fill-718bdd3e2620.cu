#include "lib/base.h"
template <int N> __global__ void fill()
{
    *(volatile int *)8 = BASE + STEP * N;
}
