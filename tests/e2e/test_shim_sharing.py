"""A program reaches a shim that is given as a hook as it would reach a preloaded one."""

import shutil

import pytest

from support import driver_library, observe, patch, run
from support.snippets import driver_program, library

SWITCH = """
    int shim_level;
    void shim_turn_on(void) { shim_level++; }
    __attribute__((constructor)) static void start(void) { puts("started"); }
    CUresult cuDriverGetVersion(int *version) {
        CUresult result = ((CUresult (*)(int *))dlsym(RTLD_NEXT, "cuDriverGetVersion"))(version);
        *version += shim_level;
        return result;
    }
"""
WAYS = {
    "path": 'turn_on = dlsym(dlopen(argv[1], RTLD_NOW), "shim_turn_on");',
    "link": 'turn_on = dlsym(dlopen("./another-name", RTLD_NOW), "shim_turn_on");',
    "loaded": 'turn_on = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD), "shim_turn_on");',
    "name": 'turn_on = dlsym(dlopen(basename(argv[1]), RTLD_NOW), "shim_turn_on");',
    "default": 'turn_on = dlsym(RTLD_DEFAULT, "shim_turn_on");',
    "program": 'turn_on = dlsym(dlopen(NULL, RTLD_NOW), "shim_turn_on");',
    "variable": '++*(int *)dlsym(RTLD_DEFAULT, "shim_level"); turn_on = (void *)getpid;',
    "weak": "turn_on = shim_turn_on;",
    "listed": 'turn_on = dlsym(dlopen(getenv("LD_PRELOAD"), RTLD_NOW), "shim_turn_on");',
}


def switching_program(way, *flags):
    body = f"""
        void (*turn_on)(void);
        {WAYS[way]}
        turn_on();
        int version;
        cuDriverGetVersion(&version);
        printf("%d\\n", version);
    """
    weak = "void shim_turn_on(void) __attribute__((weak));"
    return driver_program(body, "-fPIC", *flags, before=weak)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("given", ["stored", "listed", "stored-and-preloaded"])
def test_the_program_turns_the_switch_of_the_one_copy(tmp_path, way, given):
    shim = library("switch.abi3.so", SWITCH)
    (tmp_path / "another-name").symlink_to(shim)
    app, env = switching_program(way), {"LD_LIBRARY_PATH": shim.parent}
    preloaded = env | {"LD_PRELOAD": shim}
    assert run(app, shim, env=preloaded, cwd=tmp_path).stdout == "started\n99001\n"

    app = patch(app, tmp_path, *(("--hook", shim) if "stored" in given else ()))
    env = preloaded if "preloaded" in given or way == "listed" else env
    env = env | {"CUPATCH_HOOKS": shim if given == "listed" else None}
    seen = observe(app, shim, env=env, cwd=tmp_path)
    assert (seen.stdout, seen.stderr) == ("started\n99001\n", "")
    assert seen.counts == {"cuDriverGetVersion": 1}


def test_a_shim_that_the_program_is_linked_with_becomes_the_hook(tmp_path):
    shim = library("libswitch.so", SWITCH)
    app = switching_program("weak", "-Wl,--no-as-needed", shim, driver_library())
    seen = observe(patch(app, tmp_path, "--hook", shim))
    assert (seen.stdout, seen.counts) == ("started\n99001\n", {"cuDriverGetVersion": 1})


def test_a_rebuilt_shim_beside_the_stored_one_is_reported(tmp_path):
    app = patch(switching_program("path"), tmp_path, "--hook", library("switch.so", SWITCH))
    result = run(app, library("switch.so", SWITCH + "int rebuilt;"))
    assert result.stdout == "started\nstarted\n99000\n"
    assert "switch.so: the program has loaded it beside the hook of that name" in result.stderr


def test_the_shims_own_file_need_not_be_there(tmp_path):
    shim = shutil.copy(library("switch.so", SWITCH), tmp_path)
    app = patch(switching_program("default"), tmp_path, "--hook", shim)
    (tmp_path / "switch.so").unlink()
    assert run(app).stdout == "started\n99001\n"


def wraps_nvml(add):
    source = f"""
        int nvmlFree(void) {{ return {add} + ((int (*)(void))dlsym(RTLD_NEXT, "nvmlFree"))(); }}
        int programs_own(void) {{ return -1; }}
        CUresult cuInit(unsigned flags) {{ return nvmlFree(); }}
    """
    return library(f"nvml{add}.so", source)


def test_a_shims_other_functions_replace_those_of_the_programs_libraries(tmp_path):
    source = "int programs_own(void); int nvmlFree(void) { return programs_own(); }"
    app = driver_program(
        'printf("%d %d", nvmlFree(), cuInit(0));',
        library("libnvml.so", source),
        "-rdynamic",
        before="int nvmlFree(void); int programs_own(void) { return 1; }",
    )
    shims = f"{wraps_nvml(10)}:{wraps_nvml(100)}"
    assert run(app, env={"LD_PRELOAD": shims}).stdout == "111 111"
    assert run(patch(app, tmp_path), env={"CUPATCH_HOOKS": shims}).stdout == "111 111"


def test_a_shims_allocator_is_used_only_if_it_is_preloaded_too(tmp_path):
    source = """
        void *__libc_malloc(size_t);
        static int seen;
        void *malloc(size_t size) { seen += size == 12345; return __libc_malloc(size); }
        CUresult cuInit(unsigned flags) { return seen; }
    """
    shim = library("counts.so", source)
    body = 'void *volatile block = malloc(12345); printf("%d", cuInit(0));'
    app = patch(driver_program(body), tmp_path, "--hook", shim)
    result = run(app)
    assert result.stdout == "0"
    assert "its malloc is not used" in result.stderr
    result = run(app, env={"LD_PRELOAD": shim})
    assert (result.stdout, result.stderr) == ("1", "")
