/* A library written for LD_PRELOAD, which adds 40 to the result of cuInit. */
#include <dlfcn.h>

int cuInit(unsigned flags)
{
    return ((int (*)(unsigned))dlsym(RTLD_NEXT, "cuInit"))(flags) + 40;
}
