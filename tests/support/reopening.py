"""C for a program that opens the driver itself, and writes over one of its functions."""

REOPENING = """
    #include <sys/mman.h>
    typedef int versioned(int *);
    static int seven(int *unused) { return 7; }
    static void write_over(void *code, const void *bytes, size_t size) {
        void *page = (void *)((size_t)code & -4096);
        mprotect(page, 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
        memcpy(code, bytes, size);
        mprotect(page, 8192, PROT_READ | PROT_EXEC);
    }
    static void jump(void *code) {
        struct __attribute__((packed)) { char load[2]; void *to; char go[3]; } bytes = {
            {0x49, 0xbb}, seven, {0x41, 0xff, 0xe3}};
        write_over(code, &bytes, sizeof bytes);
    }
    static void constant(void *code) { write_over(code, (char[]){0xb8, 7, 0, 0, 0, 0xc3}, 6); }
    static int call(void *driver) {
        return ((versioned *)dlsym(driver, "cuDriverGetVersion"))(&(int){0});
    }
    #define OPEN dlopen("libcuda.so.1", RTLD_NOW)
    #define UNLOAD_ANOTHER dlclose(dlopen("libm.so.6", RTLD_NOW))
"""
