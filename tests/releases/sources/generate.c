/* Compiles a kernel with NVRTC, from a header, options and a name expression, and launches it.
 * For each line of input it prints 1 if the launch reached a replacement, or else 0. */
#include <stdio.h>

#include <test_driver.h>

int nvrtcCreateProgram(void **program, const char *source, const char *name, int count,
                       const char **headers, const char **names);
int nvrtcAddNameExpression(void *program, const char *expression);
int nvrtcCompileProgram(void *program, int count, const char **options);
int nvrtcGetLoweredName(void *program, const char *expression, const char **name);
int nvrtcGetCUBIN(void *program, char *cubin);

static const char source[] = "#include \"lib/base.h\"\n"
                             "template <int N> __global__ void fill()\n"
                             "{\n"
                             "    *(volatile int *)8 = BASE + STEP * N;\n"
                             "}\n";

int main(void)
{
    static _Alignas(8) char cubin[1 << 16];
    const char *options[] = {"-arch=sm_90", "-DSTEP=3", "-DNEWLINE='\\n'"};
    const char *header = "#define BASE 10\n";
    const char *header_name = "lib/base.h";
    const char *name = NULL;
    void *program = NULL;
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    if (nvrtcCreateProgram(&program, source, "fill.cu", 1, &header, &header_name)
        || nvrtcAddNameExpression(program, "fill<2>") || nvrtcCompileProgram(program, 3, options)
        || nvrtcGetLoweredName(program, "fill<2>", &name) || nvrtcGetCUBIN(program, cubin)
        || cuCtxCreate_v2(&context, 0, 0) || cuModuleLoadData(&module, cubin)
        || cuModuleGetFunction(&kernel, module, name))
        return 1;

    while (getchar() != EOF) {
        cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
        printf("%d\n", test_driver_last_call()->arguments[0] != (uintptr_t)kernel);
        fflush(stdout);
    }
    return 0;
}
