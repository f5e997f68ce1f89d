"""`replay --kernel` follows the rules of swapping."""

import pytest

from support import patch, run
from support.objects import SKEW, objects_program, replacement
from support.replacing import ADD, CONSTANT, STATE, Bench
from support.swapping import adder, adding_source, assembled, codes_in, images_program

pytestmark = pytest.mark.toolkit


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return patch(images_program(), tmp_path_factory.mktemp("images"))


@pytest.fixture
def bench(program, tmp_path):
    return Bench(program, tmp_path)


def record(bench, *images, symbol=ADD):
    with bench.record() as job:
        for image in images:
            job.ask("launch", job.load(image), symbol)


def refusal(bench, name, content):
    return bench.command("replay", bench.recording, *bench.kernel(name, content), status=2).stderr


def test_namesakes_have_the_codes_that_swapping_gives_them(bench):
    with bench.record() as job:
        for amount in (7, 17):
            job.ask("launch", job.load(adder(amount)), ADD)
        codes = codes_in(job.save("add.ptx", adder(17)))
    message = refusal(bench, "add.ptx", adder(17))
    assert (codes_in(message), "name the file add@CODE.ptx" in message) == (codes, True)
    bench.assert_equal(*bench.kernel(f"add@{codes[1]}.ptx", adder(17)))
    for aim in (codes[0], "all"):
        assert bench.replay(*bench.kernel(f"add@{aim}.ptx", adder(17)), status=1)["different"] == 1
    assert "has the code 0badc0de" in refusal(bench, "add@0badc0de.ptx", adder(17))


def test_a_file_replaces_the_kernel_that_has_its_source(bench):
    record(bench, adder(7, "a.py"), adder(17, "b.py"))
    bench.assert_equal(*bench.kernel("k.ptx", adder(17, "b.py")))
    assert bench.replay(*bench.kernel("k.ptx", adder(17, "a.py")), status=1)["different"] == 1


def test_the_same_code_is_replaced_wherever_it_is_loaded(bench):
    record(bench, adder(7), adder(7))
    assert bench.replay(*bench.kernel("k.ptx", adder(8)), status=1)["different"] == 2


def test_a_namesake_with_other_parameters_is_left_alone(bench):
    record(bench, adder(7), adder(17).replace(".f32 amount", ".u16 amount"))
    bench.assert_equal(*bench.kernel("k.ptx", adder(7)))


def test_a_parameter_fits_wherever_the_gpu_puts_it(bench):
    """ptxas aligns a tensor map in the bank, in which the parameters do not start at 0."""
    ptx = (
        adder(7)
        .replace(".param .f32 amount)", ".param .align 64 .b8 amount[4])")
        .replace(ADD, "wide")
    )
    record(bench, assembled(ptx, bench.folder), symbol="wide")
    assert bench.replay(*bench.kernel("k.ptx", ptx))["kernels"]["wide"]["replaced"]


@pytest.mark.parametrize("symbol", ["add", "_ZN14_GLOBAL__N__a13addEPPff", "_Z3addIfEvPPff"])
def test_names_match_as_the_source_spells_them_and_a_comment_gives_options(bench, symbol):
    record(bench, adder(7).replace(ADD, symbol), symbol=symbol)
    source = adding_source("// cupatch: -DSKEW=7", 0, "SKEW")
    if "If" in symbol:
        source = source.replace("__global__", "template <class T> __global__")
    bench.assert_equal(*bench.kernel("k.cu", source))


@pytest.mark.parametrize("launch", [("launch", 0, ADD), ("graph",)], ids=["stream", "graph"])
@pytest.mark.parametrize("variable", [STATE, CONSTANT], ids=["state", "constant"])
def test_the_file_has_the_recorded_variables(bench, variable, launch):
    with bench.record() as job:
        job.ask("capture", job.load(bench.image(adding_source(variable, "bias")), "library"), ADD)
        job.ask("set", 0, "bias")
        assert job.ask(*launch) == 11
    parameter = "__device__ float f(const float bias[]) { return *bias; }\n"
    bench.assert_equal(*bench.kernel("k.cu", adding_source(parameter + variable, "f(&bias)")))
    wider = adding_source(variable.replace("float", "double"), "bias")
    assert "its variable bias has 8 bytes" in refusal(bench, "k.cu", wider)


def test_an_edit_to_a_const_table_counts(bench):
    def source(value):
        return adding_source(
            f"__device__ const float bias[] = {{{value}}};", "bias[int(amount) - 1]"
        )

    record(bench, bench.image(source(5)))
    bench.assert_equal(*bench.kernel("k.cu", source(5)))
    assert bench.replay(*bench.kernel("k.cu", source(0)), status=1)["different"] == 1


def test_a_source_follows_a_graphs_write_to_a_constant(bench):
    source = adding_source(CONSTANT, "bias")
    with bench.record() as job:
        job.ask("capture-memset", job.load(bench.image(source)), ADD)
        assert job.ask("graph") == 33
    bench.assert_equal(*bench.kernel("k.cu", source))


@pytest.mark.parametrize("story", ["constant", "copies-constant", "sets-constant"])
def test_an_image_is_refused_only_if_a_graph_writes_its_constants(tmp_path, story):
    bench = Bench(patch(objects_program("graphs"), tmp_path), tmp_path)
    run(bench.program, story, env={"CUPATCH_RECORD": bench.recording})
    same = replacement("biased", biased=True).replace(f"{SKEW}.0", "0.0")
    if story == "constant":
        bench.assert_equal(*bench.kernel("k.ptx", same))
    else:
        assert "only a .cu file can follow that" in refusal(bench, "k.ptx", same)
