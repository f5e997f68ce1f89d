"""The limit counts a managed pool's memory, wherever the pool prefers it to be."""

import pytest

from support import FIXTURES, compile_c, patch, run
from support.machine import toolkit
from support.memory import cuda_headers, require_managed_pools

SOURCE = f"""
    #include "{FIXTURES}/programs/driver_memory.h"
    int main(void) {{
        CUmemoryPool pool;
        CUdeviceptr first, second;
        CUmemPoolProps wanted = {{CU_MEM_ALLOCATION_TYPE_MANAGED, .location.type = LOCATION}};
        use_device(0);
        if (cuMemPoolCreate(&pool, &wanted) != 0)
            return 77;
        CHECK(cuMemAllocFromPoolAsync(&first, 6 * MIB, pool, NULL));
        print_held();
        printf(" %d", cuMemAllocFromPoolAsync(&second, 3 * MIB, pool, NULL));
        CHECK(cuMemFreeAsync(first, NULL));
        print_held();
        return failures;
    }}
"""


@pytest.mark.parametrize("location", ["NONE", "HOST", "DEVICE"])
def test_a_managed_pool_is_capped(location, tmp_path):
    require_managed_pools()
    flags = (f"-DLOCATION=CU_MEM_LOCATION_TYPE_{location}", f"-L{toolkit() / 'lib64/stubs'}")
    app = patch(compile_c(SOURCE, cuda_headers(), *flags, "-lcuda"), tmp_path)
    done = run(app, env={"CUPATCH_MEMORY_LIMIT": "8M"}, status=None)
    if done.returncode == 77:
        pytest.skip("this driver has no managed pools")
    assert (done.stdout, done.returncode) == (" 6 2 0", 0)
