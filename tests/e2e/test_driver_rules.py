"""The test driver is strict where a real one is, so that a tool's wrong idea fails on it."""

import pytest

from support import run
from support.driver_rules import RULES, assert_follows_rules
from support.snippets import driver_program


@pytest.mark.toolkit
@pytest.mark.parametrize("story", RULES)
def test_it_ends_things_as_a_real_driver_does(story):
    assert_follows_rules(story, on_gpu=False)


def test_a_handle_is_refused_once_it_has_ended_and_then_given_again():
    body = """
        CUcontext contexts[2];
        CUmodule modules[2];
        CUfunction functions[2];
        CUdeviceptr addresses[2];
        for (int i = 0; i < 2; i++) {
            cuCtxCreate_v2(&contexts[i], 0, 0);
            cuModuleLoadData(&modules[i], ".entry k() {}");
            cuModuleGetFunction(&functions[i], modules[i], "k");
            cuMemAlloc_v2(&addresses[i], 8);
            cuCtxDestroy_v2(contexts[i]);
        }
        printf("%d ", contexts[0] == contexts[1] && modules[0] == modules[1]
                      && functions[0] == functions[1] && addresses[0] == addresses[1]);
        printf("%d %d ", cuCtxSetCurrent(contexts[0]), cuModuleUnload(modules[0]));
        printf("%d ", cuLaunchKernel(functions[0], 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        printf("%d", cuMemsetD8_v2(addresses[0], 0, 1));
    """
    assert run(driver_program(body)).stdout == "1 709 400 400 1"


def test_a_function_runs_only_in_its_own_context():
    body = """
        CUcontext context;
        CUmodule module;
        CUfunction function;
        cuCtxCreate_v2(&context, 0, 0);
        cuModuleLoadData(&module, ".entry k() {}");
        cuModuleGetFunction(&function, module, "k");
        cuCtxCreate_v2(&context, 0, 0);
        printf("%d", cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    """
    assert run(driver_program(body)).stdout == "400"
