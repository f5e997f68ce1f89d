"""A swap loses no state, and reaches only the kernel that it is for."""

import pytest

from support import patch
from support.objects import symbol_of
from support.swapping import Job, adder, codes_in, device_image, images_program, save

ADD = symbol_of("add")
SWAPPED = "swapped in add(float**, float)"
KERNEL = "\n__global__ void add(float **to, float amount) { int i = amount; **to += %s; }\n"


@pytest.fixture
def job(tmp_path):
    with Job(patch(images_program(on_gpu=True), tmp_path), folder=tmp_path / "swap") as job:
        yield job


@pytest.mark.parametrize("how", ["data", "library"])
def test_a_parameter_named_like_a_variable_does_not_hide_its_state(job, how):
    variables = "__device__ float w[2] = {1, 2}; __device__ const float table[2] = {0, %d};"
    function = "__device__ float sum(const float w[]) { return w[0] + w[1]; }\n"
    job.load(device_image(variables % 100 + KERNEL % "w[0] + w[1] + table[i]", "-fatbin"), how)
    job.ask("set", 0, "w")
    assert job.ask("launch", 0, ADD) == 112
    source = function + variables % 200 + KERNEL % "sum(w) + table[i]"
    assert job.save("add.cu", source) == f"add.cu: {SWAPPED}"
    assert job.ask("launch", 0, ADD) == 212


def test_a_graphs_memset_of_a_constant_reaches_the_replacement(job):
    source = "__constant__ float bias, more[8192];" + KERNEL % "bias + more[i] + %d"
    save(job.folder / "add.cu", source % 100)
    job.ask("capture-memset", job.load(device_image(source % 1, "-fatbin"), "library"), ADD)
    assert job.ask("graph") == 132
    assert job.message() == f"add.cu: {SWAPPED}"


@pytest.mark.parametrize("how", ["data", "library", "file"])
def test_one_of_two_kernels_with_one_name_is_chosen(job, how):
    job.ask("launch", job.load(adder(7), how), ADD)
    job.ask("capture", job.load(adder(17), how), ADD)
    assert job.ask("graph") == 18
    _, code = codes_in(job.save("add.ptx", adder(104)))
    assert [job.ask("launch", 0, ADD), job.ask("graph")] == [8, 18]
    assert job.save(f"add@{code}.ptx", adder(104)) == f"add@{code}.ptx: {SWAPPED}"
    assert [job.ask("launch", 0, ADD), job.ask("graph")] == [8, 105]
