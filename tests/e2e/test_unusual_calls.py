"""The tools stay right when calls fail or are skipped, and when threads or drivers are unusual."""

import pytest

from support import SHARED, compile_c, cupatch, driver_calls, observe, patch, run
from support.objects import SKEW, adding_program, recorded_launches, replacement, replay_env
from support.snippets import driver_program, hook_library
from support.swapping import save

pytestmark = pytest.mark.toolkit

START = "use_primary(); struct sum sum = new_sum(new_stream(1), NULL); void *kernel = LOAD(add);"
UNISTD = "#include <unistd.h>\n#include <pthread.h>"


def skips_the_first(name, result, place="CUPATCH_INSIDE"):
    return hook_library(f"""
        static void enter(void *context, struct cupatch_call *call) {{
            static int seen;
            if (!strcmp(call->function->name, "{name}") && !seen++) cupatch_skip(call, {result});
        }}
        CUPATCH_START {{
            cupatch_observe(&(struct cupatch_observer){{.place = {place}, .enter = enter}});
            return NULL;
        }}
    """)


def test_a_launch_that_an_observer_skips_is_not_recorded(tmp_path):
    app = patch(adding_program(f"{START} show(&sum, kernel); show(&sum, kernel);"), tmp_path)
    env = {"CUPATCH_HOOKS": skips_the_first("cuLaunchKernel", 0), "CUPATCH_RECORD": "run.rec"}
    assert run(app, env=env, cwd=tmp_path).stdout == "0 1 "
    assert recorded_launches(tmp_path / "run.rec") == {"add": 1}


def test_the_log_shows_no_output_of_a_call_that_an_observer_skips(tmp_path):
    app = patch(adding_program("int count = 7; cuDeviceGetCount(&count);"), tmp_path)
    hook = skips_the_first("cuDeviceGetCount", 0, "CUPATCH_OUTSIDE")
    assert (
        "cuDeviceGetCount(count=0x"
        in run(app, env={"CUPATCH_HOOKS": hook, "CUPATCH_LOG": "stderr"}).stderr
    )


def test_replay_sets_the_heap_that_the_setting_gave_in_each_context(tmp_path):
    app = patch(adding_program(f"{START} show(&sum, kernel); new_context();"), tmp_path)
    run(app, env={"CUPATCH_DEVICE_HEAP": "1G", "CUPATCH_RECORD": "run.rec"}, cwd=tmp_path)
    cupatch("replay", "run.rec", env=replay_env() | {"TEST_DRIVER_LOG": "calls"}, cwd=tmp_path)
    limits = [call[1:] for call in driver_calls(tmp_path / "calls") if call[0] == "cuCtxSetLimit"]
    assert list(map(list, limits)) == [[2, 1 << 30]] * 2


def test_a_graph_that_failed_to_be_destroyed_still_follows_the_swap_folder(tmp_path):
    body = f"""
        {START}
        CHECK(cuStreamBeginCapture(sum.stream, 0));
        add(&sum, kernel, 1);
        CUgraphExec graph = instantiate(end_capture(sum.stream));
        CHECK(cuGraphLaunch(graph, sum.stream));
        printf("%g %d ", take(&sum), cuGraphExecDestroy(graph));
        unlink("swap/add.ptx");
        float added = 0;
        for (int tries = 0; added != 1 && tries < 3000 && !usleep(10000); tries++)
            CHECK(cuGraphLaunch(graph, sum.stream)), added = take(&sum);
        printf("%g", added);
    """
    save(tmp_path / "swap/add.ptx", replacement("add"))
    env = {"CUPATCH_HOOKS": skips_the_first("cuGraphExecDestroy", 900), "CUPATCH_SWAP": "swap"}
    app = patch(adding_program(body, before=UNISTD), tmp_path)
    assert run(app, env=env, cwd=tmp_path).stdout == f"{SKEW + 1} 900 1"


def test_a_stream_that_failed_to_be_destroyed_is_still_capturing(tmp_path):
    body = f"""
        {START}
        CHECK(cuStreamBeginCapture(sum.stream, 0));
        printf("%d", cuStreamDestroy(sum.stream));
        add(&sum, kernel, 1);
        end_capture(sum.stream);
    """
    env = {"CUPATCH_HOOKS": skips_the_first("cuStreamDestroy", 900)}
    seen = observe(patch(adding_program(body), tmp_path), env=env)
    assert (seen.stdout, seen.launches) == ("900", {})


def test_a_pool_that_gets_the_handle_of_one_being_destroyed_keeps_its_device(tmp_path):
    hook = hook_library("""
        extern void meanwhile(void);
        static void leave(void *context, struct cupatch_call *call) {
            pthread_t thread;
            if (strcmp(call->function->name, "cuMemPoolDestroy")) return;
            pthread_create(&thread, NULL, (void *)meanwhile, NULL);
            pthread_join(thread, NULL);
        }
        CUPATCH_START {
            cupatch_observe(&(struct cupatch_observer){.place = CUPATCH_INSIDE, .exit = leave});
            return NULL;
        }
    """)
    before = """
        int cuMemPoolCreate(), cuMemPoolDestroy(), cuMemAllocFromPoolAsync();
        int on_device_1[22] = {1, 0, 1, 1};
        void *first, *second;
        void meanwhile(void) { cuMemPoolCreate(&second, on_device_1); }
    """
    body = """
        CUdeviceptr at;
        cuMemPoolCreate(&first, on_device_1);
        cuMemPoolDestroy(first);
        return first != second || cuMemAllocFromPoolAsync(&at, 1L << 20, second, NULL);
    """
    app = patch(driver_program(body, "-rdynamic", before=before), tmp_path, "--hook", hook)
    assert list(observe(app).stats["memory"]) == ["1"]


def test_a_first_launch_from_an_exit_handler_is_swapped(tmp_path):
    before = f"#include <stdlib.h>\nstatic void late(void) {{ {START} show(&sum, kernel); }}"
    save(tmp_path / "swap/add.ptx", replacement("add"))
    app = patch(adding_program("cuInit(0); atexit(late);", before=before), tmp_path)
    assert run(app, env={"CUPATCH_SWAP": "swap"}, cwd=tmp_path).stdout == f"{SKEW + 1} "


def test_a_load_does_not_wait_for_a_swap_that_waits_for_the_gpu(tmp_path):
    """A constructor may be the one that loads, and the watcher would then wait for the loader."""
    body = f"""
        {START}
        show(&sum, kernel);
        test_driver_hold_events(true);
        rename("add.ptx", "swap/add.ptx");
        usleep(200000);
        LOAD(sub);
        test_driver_hold_events(false);
    """
    (tmp_path / "add.ptx").write_text(replacement("add"))
    app = patch(adding_program(body, before=UNISTD), tmp_path)
    assert "it waits" not in run(app, env={"CUPATCH_SWAP": "swap"}, cwd=tmp_path).stderr


def test_a_failed_call_in_a_context_that_another_thread_ended_does_not_revive_it(tmp_path):
    before = f"{UNISTD}\nstatic void *destroy(void *it) {{ cuCtxDestroy(it); return NULL; }}"
    body = """
        CUcontext primary = use_primary(), ended = new_context();
        pthread_t thread;
        pthread_create(&thread, NULL, destroy, ended);
        pthread_join(thread, NULL);
        printf("%lu %d ", (long)ended, cuMemAlloc(&(CUdeviceptr){0}, 16) != 0);
        CHECK(cuCtxSetCurrent(primary));
        CUlibrary library;
        CUkernel kernel;
        const char *image = PTX_HEADER PTX_MALLOC_IMPORTS KERNEL(add);
        CHECK(cuLibraryLoadData(&library, image, 0, 0, 0, 0, 0, 0));
        CHECK(cuLibraryGetKernel(&kernel, library, SYMBOL(add)));
        struct sum sum = new_sum(NULL, NULL);
        show(&sum, kernel);
    """
    env = {"CUPATCH_DEVICE_MALLOC": "stats", "TEST_DRIVER_LOG": "calls"}
    app = patch(adding_program(body, before=before), tmp_path)
    ended, failed, added = map(int, run(app, env=env, cwd=tmp_path).stdout.split())
    calls = driver_calls(tmp_path / "calls")
    entered = [call[1] for call in calls if call[0] == "cuCtxPushCurrent_v2"]
    assert (failed, added) == (1, 1)
    assert entered
    assert ended not in entered


def test_swap_names_the_driver_that_it_needs_though_no_kernel_has_a_name(tmp_path):
    """So it is with cudart 11, which loads its kernels privately, on a driver before 12.3."""
    driver = """
        int cuInit(void) { return 0; }
        int cuCtxGetCurrent(void **context) { *context = 0; return 0; }
        int cuLaunchKernel(void) { return 0; }
    """
    old = compile_c(driver, *SHARED, "-Wl,-soname,libcuda.so.1", name="libcuda.so.1")
    source = """
        int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void *, void *);
        int main(void) { return cuLaunchKernel((void *)8, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0); }
    """
    app = patch(compile_c(source, old, f"-Wl,-rpath,{old.parent}"), tmp_path)
    assert "CUDA 12.4 or later" in run(app, env={"CUPATCH_SWAP": "swap"}, cwd=tmp_path).stderr
