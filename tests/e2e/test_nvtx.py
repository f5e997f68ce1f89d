"""NVTX ranges reach the trace from every copy of NVTX, and nobody else is disturbed."""

import pytest

from support import conda_package, toolkit
from support.snippets import driver_program, library
from support.traces import timeline, traced, track_names

pytestmark = pytest.mark.toolkit

NVTX = "#include <nvtx3/nvToolsExt.h>\n"


def nvtx_program(body):
    return driver_program(body, f"-I{toolkit()}/include", before=NVTX)


def annotations(file):
    return [event["name"] for event in timeline(file, "nvtx") if event["ph"] not in "Ee"]


def test_every_form_of_range_and_mark_is_kept_from_before_the_first_call(tmp_path):
    body = r"""
        nvtxEventAttributes_t it = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
        nvtxDomainHandle_t domain = nvtxDomainCreateA("net");
        char text[] = "registered";
        nvtxNameOsThreadA(getpid(), "trainer");
        nvtxRangePushA("narrow");
        nvtxMarkW(L"wide \u00e9\u20ac\U0001f600");
        cuInit(0);
        nvtxRangeEnd(nvtxRangeStartA("started"));
        it.messageType = NVTX_MESSAGE_TYPE_ASCII;
        it.message.ascii = "described";
        nvtxMarkEx(&it);
        it.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
        it.message.registered = nvtxDomainRegisterStringA(domain, text);
        *text = 0;
        nvtxDomainRangePushEx(domain, &it);
        nvtxDomainRangePop(domain);
        nvtxRangePop();
    """
    _, file = traced(nvtx_program(body), tmp_path)
    names = {name.removeprefix("net: ") for name in annotations(file)}
    assert names == {"narrow", "wide é€😀", "started", "described", "registered"}
    assert "trainer" in track_names(file)


def test_ranges_alone_leave_no_file(tmp_path):
    app = nvtx_program('nvtxMarkA("x"); return argc > 1 && cuInit(0);')
    assert not traced(app, tmp_path)[1].exists()
    assert annotations(traced(app, tmp_path, "with a call")[1]) == ["x"]


def test_a_library_opened_later_is_heard_and_children_see_no_change(tmp_path):
    source = NVTX + 'int annotate(void) { nvtxMarkA("late"); return nvtxRangePop(); }'
    plugin = library("plugin.so", source, f"-I{toolkit()}/include")
    body = """
        cuInit(0);
        int (*annotate)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "annotate");
        return annotate() != NVTX_NO_PUSH_POP_TRACKING || system("env");
    """
    result, file = traced(nvtx_program(body), tmp_path, plugin)
    assert annotations(file) == ["late"]
    assert "NVTX" not in result.stdout


def test_a_tool_that_has_claimed_nvtx_keeps_it(tmp_path):
    tool = library("tool.so", 'int InitializeInjectionNvtx2(void *get) { return puts("mine"); }')
    app = nvtx_program('cuInit(0); nvtxMarkA("x");')
    result, file = traced(app, tmp_path, NVTX_INJECTION64_PATH=tool)
    assert (result.stdout, annotations(file)) == ("mine\n", [])


def test_the_shared_library_of_version_2_is_heard(tmp_path):
    shared = next(conda_package("cuda-nvtx=12.4.127").rglob("libnvToolsExt.so.1"))
    body = 'cuInit(0); nvtxRangePushA("old"); nvtxRangePop();'
    declarations = "int nvtxRangePushA(const char *text); int nvtxRangePop(void);"
    app = driver_program(body, shared, f"-Wl,-rpath,{shared.parent}", before=declarations)
    assert annotations(traced(app, tmp_path)[1]) == ["old"]
