/* Prints the nanoseconds of a question, a launch, a small copy, and an allocation with its free:
 * each in its quickest batch. */
#include <pthread.h>
#include <stdio.h>
#include <test_driver.h>
#include <time.h>
#include <unistd.h>

enum {
    CALLS = 1000,
    BATCHES = 100,
};

static CUfunction kernel;
static CUdeviceptr memory;
static char host[64];

static CUresult ask(void)
{
    CUdevice device = 0;
    return cuCtxGetDevice(&device);
}

static CUresult launch(void)
{
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
}

static CUresult copy(void)
{
    return cuMemcpyDtoH_v2(host, memory, sizeof host);
}

static CUresult allocate(void)
{
    CUdeviceptr address = 0;
    CUresult result = cuMemAlloc_v2(&address, sizeof host);
    return result ? result : cuMemFree_v2(address);
}

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Returns whether a call failed. */
static int print_time(CUresult (*call)(void))
{
    int failed = 0;
    double quickest = 0;
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = nanoseconds();
        for (int i = 0; i < CALLS; i++)
            failed |= call() != 0;
        double each = (nanoseconds() - start) / CALLS;
        if (batch == 0 || each < quickest)
            quickest = each;
    }
    printf("%.2f\n", quickest);
    return failed;
}

/* A real driver starts threads, and libc's locks are cheaper until there is a second. */
static void *rest(void *unused)
{
    pause();
    return unused;
}

int main(void)
{
    pthread_t thread;
    CUcontext context = NULL;
    CUmodule module = NULL;
    return pthread_create(&thread, NULL, rest, NULL) || cuInit(0)
        || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)
        || cuModuleLoadData(&module, ".entry add() {}")
        || cuModuleGetFunction(&kernel, module, "add") || cuMemAlloc_v2(&memory, sizeof host)
        || print_time(ask) || print_time(launch) || print_time(copy) || print_time(allocate);
}
