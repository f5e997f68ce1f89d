"""Which variables a replacement shares. The test driver runs no code, so most tests look for the
program's addresses in the image that it was given."""

import struct

import pytest

from support import patch
from support.objects import symbol_of
from support.swapping import Job, device_image, images_program

pytestmark = pytest.mark.toolkit

ADD = symbol_of("add")
SWAPPED = "add.cu: swapped in add(float**, float)"
KERNEL = "\n__global__ void add(float **to, float amount) { int i = amount; %s }\n"
READ = KERNEL % "**to += w[i];"
STATIC = f"_ZZ{ADD[2:]}E1w"
OPAQUE = "__device__ __noinline__ float at(const float *p, int i) { return p[i] + p[i / 2]; }"

STATE = {
    "parameter": "__device__ float f(const float w[]) { return *w; } __device__ float w[2] = {1};",
    "comment": "// const float w[2] = {3, 4}\n__device__ float w[2] = {1, 2};",
    "skipped": "#if 0\n__device__ const float w[2] = {};\n#endif\n__device__ float w[2] = {1};",
    "local": "__device__ int f() { const int w = 1; return w; } __device__ float w[2] = {1, 2};",
    "namespace": "namespace n { __device__ const int w[] = {1}; } __device__ float w[2] = {1, 2};",
    "pointer to const": "__device__ const float v[2] = {1, 2}, *w = v;",
    "volatile": "__device__ const volatile float w[2] = {1, 2};",
}
TABLES = {
    "plain": "__device__ const float w[2] = {1, 2};",
    "zeros": "__device__ const float w[2] = {};",
    "typedef": "typedef const float Fixed; __device__ Fixed w[2] = {1, 2};",
    "macro": "#define TABLE(name) __device__ const float name[2]\nTABLE(w) = {1, 2};",
    "two lines": "__device__ const float\nw[2] = {1, 2};",
    "second": "__device__ constexpr float v[1] = {0}, w[2] = {1, 2};",
    "parameter": "__device__ float f(float w[]) { return *w; } __device__ const float w[2] = {1};",
    "anonymous": "namespace { __device__ const float w[2] = {1, 2}; }",
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return patch(images_program(), tmp_path_factory.mktemp("patched"))


@pytest.fixture
def start(program, tmp_path):
    def job(**env):
        return Job(program, folder=tmp_path / "swap", env={"TEST_DRIVER_FOLDER": tmp_path} | env)

    return job


def load(job, source, *flags):
    job.load(device_image(source, "-cubin", "-arch=sm_90", *flags))
    return job.ask("launch", 0, ADD)


def shares(job, symbol):
    """Code holds an address in halves."""
    address = struct.pack("<Q", job.ask("address", 0, symbol))
    image = (job.folder.parent / "module1").read_bytes()
    return address[:4] in image and address[4:] in image


@pytest.mark.parametrize("env", [{}, {"CUPATCH_DEBUG_INFO": "full"}], ids=["optimised", "debug"])
@pytest.mark.parametrize("case", [*STATE.values(), *TABLES.values()], ids=[*STATE, *TABLES])
def test_a_variable_is_shared_unless_the_compiler_says_that_it_is_const(start, case, env):
    with start(**env) as job:
        load(job, "__device__ float w[2];" + READ)
        assert job.save("add.cu", case + READ) == SWAPPED
        assert shares(job, "w") == (case in STATE.values())


@pytest.mark.parametrize(
    ("body", "shared"),
    [
        ("static const float w[2] = {1, 2}; **to += w[i];", False),
        ("static float w[2] = {1, 2}; **to += w[i]++;", True),
        ("static float w[2] = {1, 2}; **to += atomicAdd(i > 5 ? *to : &w[i], 1);", True),
    ],
)
def test_a_functions_static_variable_is_shared_if_the_code_writes_it(start, body, shared):
    with start() as job:
        load(job, KERNEL % "static float w[2]; **to += w[i]++;")
        assert job.save("add.cu", KERNEL % body) == SWAPPED
        assert shares(job, STATIC) == shared


def test_a_static_variable_that_may_be_either_is_shared_and_named(start):
    source = OPAQUE + KERNEL % "static const float w[2] = {1, 2}; **to += at(w, i) + at(*to, i);"
    with start() as job:
        load(job, KERNEL % "static float w[2]; **to += w[i]++;")
        assert "add(float**, float)::w keeps the program's value" in job.save("add.cu", source)
        assert job.message() == SWAPPED
        assert shares(job, STATIC)


def test_a_mutable_member_is_state(start):
    source = "struct S { mutable float v[2]; }; __device__ const S w = {{1, 2}};"
    with start() as job:
        load(job, "__device__ float w[2];" + READ)
        assert job.save("add.cu", source + KERNEL % "**to += w.v[i]++;") == SWAPPED
        assert shares(job, "w")


def test_a_variable_that_the_compiler_cannot_be_asked_about_does_not_stop_the_swap(start):
    source = """namespace { __device__ float twice[2]; __device__ float *get() { return twice; } }
        __device__ const float w[2] = {1, 2};
        #define twice ("""
    with start() as job:
        load(job, "__device__ float w[2];" + READ)
        message = job.save("add.cu", source + KERNEL % "**to += get()[i]++ + w[i];")
        assert "the program's module has no twice, so" in message
        assert job.message() == SWAPPED
        assert not shares(job, "w")


def test_a_new_variable_is_named_though_no_word_of_the_file_spells_it(start):
    source = "#define V(n) fresh_##n\n__device__ int V(1);" + KERNEL % "**to += V(1)++;"
    with start() as job:
        load(job, KERNEL % "")
        assert "the program's module has no fresh_1, so" in job.save("add.cu", source)
        assert job.message() == SWAPPED


def test_a_private_variable_is_found_in_a_fatbin(start):
    source = "namespace { __device__ float w[2]; }" + KERNEL % "**to += w[i]++;"
    with start() as job:
        job.load(device_image(source, "-fatbin", "-arch=sm_90"))
        job.ask("launch", 0, ADD)
        assert job.save("add.cu", source) == SWAPPED


def test_private_variables_of_one_name_are_not_guessed_between(start):
    declare = ".global .align 4 .b8 __nv_static_4__%s_a_w[8];\n"
    ptx = device_image(KERNEL % "", "-ptx").decode() + declare % "a" + declare % "b"
    with start() as job:
        job.load(ptx)
        job.ask("launch", 0, ADD)
        assert "has 2 variables named w" in job.save("add.cu", "__device__ float w[2];" + READ)


@pytest.mark.parametrize("command", ["capture-memset", "capture-copy"])
@pytest.mark.parametrize("name", ["add.cu", "add.cubin"])
def test_a_graphs_write_to_a_constant_is_not_missed(start, command, name):
    """The copy's address lies before the constant, and its offset leads there."""
    source = "__constant__ const float before[2] = {1, 2}; __constant__ float bias;"
    replacement = "__constant__ float bias;" + KERNEL % "**to += bias;"
    with start() as job:
        load(job, source + KERNEL % "**to += before[i] + bias;")
        job.ask(command, 0, ADD)
        assert job.ask("graph") == 33
        if name == "add.cu":
            assert job.save(name, replacement) == SWAPPED
            assert job.ask("graph") == 33
        else:
            message = job.save(name, device_image(replacement, "-cubin", "-arch=sm_90"))
            assert "only a .cu file can follow that" in message
            assert job.ask("graph") == 33
