/* Linked with fixtures/cudart/model.S, a program with a static cudart to redirect. */
#include <stdio.h>

#include <test_driver.h>

unsigned cudaRuntimeGetVersion(int *version);

int main(void)
{
    int version = 0;
    cudaRuntimeGetVersion(&version);
    printf("the runtime's version is %d\n", version);
    printf("cuInit gives %d\n", cuInit(0));
    return 0;
}
