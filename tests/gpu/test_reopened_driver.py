"""A real driver that is closed and opened again is as fresh as it is for the original."""

from support import compile_c, observe, patch, run
from support.reopening import REOPENING
from support.snippets import program

BODY = """
    void *driver = OPEN;
    jump(dlsym(driver, "cuDriverGetVersion"));
    UNLOAD_ANOTHER;
    printf("%d ", call(driver));
    dlclose(driver);
    driver = OPEN;
    printf("%d", call(driver));
"""


def test_a_rewritten_function_lasts_as_long_as_it_does_in_the_original(tmp_path):
    app = compile_c(program(BODY, REOPENING), "-ldl")
    patched = patch(app, tmp_path)
    expected = run(app).stdout
    assert expected in ("7 0", "7 7")  # the second if the driver cannot be unloaded
    assert run(patched).stdout == observe(patched).stdout == expected
