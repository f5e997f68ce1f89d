"""Where one name matches different code, a swap file replaces only the kernel that it is for."""

import re

import pytest

from support import patch
from support.objects import symbol_of
from support.swapping import Job, adder, assembled, codes_in, device_image, images_program, save

pytestmark = pytest.mark.toolkit

ADD = symbol_of("add")
SWAPPED = "swapped in add(float**, float)"
REVERTED = "reverted add(float**, float) to the original"
DIFFERENT = "add.ptx: different kernels are named add(float**, float): "
UNDECIDED = "name the file add@CODE.ptx or add@all.ptx; until then, this version replaces none"

KERNEL = "__global__ void add(float **to, float amount) { **to += %s; }\n"
OTHERS = """__device__ int unrelated = 5;
    __global__ void another(int *out) { printf("%d", *out = unrelated++); }"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return patch(images_program(), tmp_path_factory.mktemp("patched"))


@pytest.fixture
def job(program, tmp_path):
    with Job(program, folder=tmp_path / "swap") as job:
        yield job


def launch(job, *images):
    return [job.ask("launch", image, ADD) for image in images]


def said(job, count):
    return sorted(job.message() for _ in range(count))


def as_kind(kind, ptx, folder, *flags):
    return ptx if kind == "ptx" else assembled(ptx, folder, *flags)


@pytest.mark.parametrize("how", ["data", "library", "file"])
@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_namesakes_are_left_alone_until_one_is_chosen(job, tmp_path, kind, how):
    for amount in (7, 17):
        job.load(as_kind(kind, adder(amount), tmp_path), how)
    assert launch(job, 0, 1) == [8, 18]
    message = job.save("add.ptx", adder(104))
    assert message.startswith(DIFFERENT)
    assert message.endswith(UNDECIDED)
    assert launch(job, 0, 1) == [8, 18]

    first, second = codes_in(message)
    for aim, sums in ((second, [8, 105]), (first, [105, 18])):
        assert job.save(f"add@{aim}.ptx", adder(104)) == f"add@{aim}.ptx: {SWAPPED}"
        assert launch(job, 0, 1) == sums
        assert job.delete(f"add@{aim}.ptx") == f"add@{aim}.ptx: {REVERTED}"


def test_a_file_can_be_aimed_at_several_or_all(job):
    assert launch(job, *(job.load(adder(amount)) for amount in (7, 17, 27))) == [8, 18, 28]
    first, _, third = codes_in(job.save("add.ptx", adder(104)))
    save(job.folder / f"add@{first}@{third}.ptx", adder(104))
    assert said(job, 2) == [f"add@{first}@{third}.ptx: {SWAPPED}"] * 2
    assert launch(job, 0, 1, 2) == [105, 18, 105]
    save(job.folder / "add@all.ptx", adder(204))
    assert said(job, 3) == [f"add@all.ptx: {SWAPPED}"] * 3
    assert launch(job, 0, 1, 2) == [205] * 3


def test_an_aim_holds_in_the_next_run_whichever_kernel_comes_first(program, tmp_path):
    with Job(program, folder=tmp_path / "swap") as job:
        launch(job, job.load(adder(7)), job.load(adder(17)))
        _, second = codes_in(job.save("add.ptx", adder(104)))
    (job.folder / "add.ptx").rename(job.folder / f"add@{second}.ptx")
    with Job(program, folder=tmp_path / "swap") as job:
        assert launch(job, job.load(adder(7))) == [8]
        assert launch(job, job.load(adder(17))) == [105]
        assert job.message() == f"add@{second}.ptx: {SWAPPED}"


def test_an_aim_that_misses_is_reported(job):
    launch(job, job.load(adder(7)))
    message = job.save("add@0badc0de.ptx", adder(104))
    assert "no kernel that it fits has the code 0badc0de, only " in message
    assert launch(job, 0) == [8]


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
@pytest.mark.parametrize("edited", ["ptx", "cubin"])
def test_a_file_replaces_the_kernel_that_has_its_source(job, tmp_path, kind, edited):
    for amount, source in ((7, "cabc.py"), (17, "cxyz.py")):
        job.load(as_kind(kind, adder(amount, source), tmp_path))
    assert launch(job, 0, 1) == [8, 18]
    save(job.folder / f"add.{edited}", as_kind(edited, adder(104, "cxyz.py"), tmp_path, "-c"))
    choice, swapped = said(job, 2)
    assert f"it replaces only {codes_in(choice)[1]}, which has the same source" in choice
    assert swapped.endswith(SWAPPED)
    assert launch(job, 0, 1) == [8, 105]


def test_a_source_that_both_have_decides_nothing(job):
    launch(job, *(job.load(adder(amount, "tuned.py")) for amount in (7, 17)))
    assert job.save("add.ptx", adder(104, "tuned.py")).endswith(UNDECIDED)


@pytest.mark.parametrize("unloads", [False, True])
def test_a_later_namesake_does_not_get_a_file_that_was_saved_for_the_first(job, unloads):
    assert launch(job, job.load(adder(7))) == [8]
    assert job.save("add.ptx", adder(104)) == f"add.ptx: {SWAPPED}"
    if unloads:
        job.ask("unload", 0)
    assert launch(job, job.load(adder(17))) == [18]
    assert "which was running when it was saved" in job.message()
    if not unloads:
        assert launch(job, 0) == [105]
        assert job.save("add.ptx", adder(204)).endswith(UNDECIDED)
        assert launch(job, 0, 1) == [105, 18]


def test_a_namesake_that_is_never_launched_is_no_rival_of_one_that_runs(job):
    launch(job, job.load(adder(7)))
    job.load(adder(17))
    assert job.save("add.ptx", adder(104)) == f"add.ptx: {SWAPPED}"


def test_a_file_from_the_start_is_taken_back_when_a_namesake_appears(job):
    save(job.folder / "add.ptx", adder(104))
    assert launch(job, job.load(adder(7))) == [105]
    assert job.message() == f"add.ptx: {SWAPPED}"
    assert launch(job, job.load(adder(17)), 0) == [18, 8]
    refusal, reverted = said(job, 2)
    assert (refusal.endswith(UNDECIDED), reverted) == (True, f"add.ptx: {REVERTED}")


def test_a_file_from_the_start_never_runs_in_a_kernel_whose_namesake_is_loaded(job):
    save(job.folder / "add.ptx", adder(104))
    images = [job.load(adder(7)), job.load(adder(17))]
    assert launch(job, images[0]) == [8]
    assert "(only loaded)" in job.message()
    assert launch(job, images[1]) == [18]
    assert job.message().endswith(UNDECIDED)


def test_a_namesake_with_other_parameters_is_no_rival(job):
    save(job.folder / "add.ptx", adder(104))
    job.load(adder(7))
    job.load(adder(17).replace(".f32 amount)", ".f32 amount, .param .align 8 .b8 more[16])"))
    assert launch(job, 0) == [105]
    assert job.message() == f"add.ptx: {SWAPPED}"


@pytest.mark.parametrize("flags", [["-ptx"], ["-cubin"], ["-fatbin"], ["-cubin", "-lineinfo"]])
def test_the_same_code_among_other_kernels_is_not_different(job, flags):
    same = KERNEL % "amount > 0 ? __sinf(amount) : **to"
    sources = (same, same, f"#include <cstdio>\n{OTHERS}\n{same}")
    launch(job, *(job.load(device_image(source, "-arch=sm_90", *flags)) for source in sources))
    save(job.folder / "add.ptx", adder(104))
    assert said(job, 3) == [f"add.ptx: {SWAPPED}"] * 3


@pytest.mark.parametrize(("linkage", "kernels"), [("", 1), ("static", 2)])
def test_the_copies_of_a_template_in_two_files_are_one_kernel(job, linkage, kernels):
    same = f"template <class T> {linkage} __global__ void add(T **to, T x) {{ **to += sinf(x); }}"
    same += "\nvoid use() { add<float><<<1, 1>>>(0, 0); }"
    for source in (same, f"#include <cstdio>\n{OTHERS}\n{same}"):
        image = device_image(source, "-arch=sm_90", "-fatbin")
        symbol = re.search(rb"\.text\.(_Z\w*3addI\w+)", image)[1].decode()
        job.ask("launch", job.load(image), symbol)
    told = job.save("add.ptx", adder(104).replace(ADD, symbol))
    assert ("different kernels" in told) == (kernels > 1)
    assert kernels > 1 or job.message() == told


@pytest.mark.parametrize(
    "flags",
    ["-ptx", "-fatbin", "-cubin -G", *(f"-cubin -arch=sm_{each}" for each in (75, 90, 120))],
)
@pytest.mark.parametrize(
    "source",
    [
        "__device__ const float table[] = {1, 2, %d};" + KERNEL % "table[int(amount)]",
        "__device__ __noinline__ float f(float x) { return x * %d; }" + KERNEL % "f(amount)",
        "__device__ float v3, v5;" + KERNEL % "v%d++",
    ],
    ids=["table", "function", "variable"],
)
def test_kernels_differ_by_what_they_reach(job, flags, source):
    flags = flags.split() + ["-arch=sm_90"] * ("-arch" not in flags)
    launch(job, *(job.load(device_image(source % value, *flags)) for value in (3, 5)))
    assert job.save("add.ptx", adder(104)).endswith(UNDECIDED)


def test_kernels_of_libraries_are_told_apart_where_only_graphs_run_them(job):
    for amount in (7, 17):
        job.ask("capture", job.load(adder(amount), "library"), ADD)
        assert job.ask("graph") == amount + 1
    _, code = codes_in(job.save("add.ptx", adder(104)))
    assert job.save(f"add@{code}.ptx", adder(104)) == f"add@{code}.ptx: {SWAPPED}"
    assert [job.ask("graph"), *launch(job, 0)] == [105, 8]


def test_namesakes_in_one_module_are_told_apart(job):
    symbols = [f"_ZN14_GLOBAL__N__{tag}3addEPPff" for tag in ("a1", "b2")]
    second = adder(17).replace(ADD, symbols[1])
    job.load(adder(7).replace(ADD, symbols[0]) + second[second.index(".visible .entry") :])
    assert [job.ask("launch", 0, symbol) for symbol in symbols] == [8, 8]
    _, code = codes_in(job.save("add.ptx", adder(104)))
    assert job.save(f"add@{code}.ptx", adder(104)) == f"add@{code}.ptx: {SWAPPED}"
    assert [job.ask("launch", 0, symbol) for symbol in symbols] == [8, 105]


def test_a_module_takes_all_of_a_file_that_is_aimed_at_one_of_its_kernels(job):
    more = symbol_of("more")
    shared = adder(7, names=["more"])
    for amount in (7, 17):
        image = job.load(adder(amount) + shared[shared.index(".visible .entry") :])
        job.ask("launch", image, more)
    launch(job, 0, 1)
    both = adder(104, names=["add", "more"])
    _, code = codes_in(job.save("add.ptx", both))
    save(job.folder / f"add@{code}.ptx", both)
    said(job, 2)
    assert [job.ask("launch", image, more) for image in (0, 1)] == [8, 105]
