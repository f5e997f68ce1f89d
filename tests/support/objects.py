"""The programs of fixtures/objects, and replacements for their kernels."""

import re
from collections import Counter

from .compilers import compile_c
from .driver import driver_flags, driver_library
from .machine import toolkit
from .paths import FIXTURES
from .processes import cupatch

SKEW = 1000

# The test driver never runs the code: it adds the variable `skew`, which a GPU does not read.
_REPLACEMENT_HEAD = f""".version 7.0
.target sm_75
.address_size 64
.extern .func (.param .b64 block) malloc(.param .b64 size);
.extern .func free(.param .b64 block);
.visible .global .align 4 .f32 skew = {SKEW}.0;
"""
_REPLACEMENT = f""".visible .entry %s(.param .u64 to, .param .f32 amount)
{{
    .reg .u64 address;
    .reg .f32 sum, more;
    ld.param.u64 address, [to];
    ld.param.f32 more, [amount];
    add.f32 more, more, {SKEW}.0;
    %s
    ld.global.u64 address, [address];
    ld.global.f32 sum, [address];
    add.f32 sum, sum, more;
    st.global.f32 [address], sum;
    ret;
}}
"""
_ADD_BIAS = "ld.const.f32 sum, [bias]; add.f32 more, more, sum;"
_MALLOC_AND_FREE = """{
        .reg .b64 held;
        { .param .b64 size; .param .b64 block; st.param.b64 [size], 16;
          call (block), malloc, (size); ld.param.b64 held, [block]; }
        { .param .b64 block; st.param.b64 [block], held; call free, (block); }
    }"""


def symbol_of(name):
    """The mangled name of `void NAME(float **, float)`."""
    return f"_Z{len(name)}{name}PPff"


def name_of(symbol):
    """The reverse, which leaves other symbols as they are."""
    return re.sub(r"^_Z\d+(\w+)PPff$", r"\1", symbol)


def replacement(*names, biased=False, allocates=False):
    """PTX whose kernels of these names add SKEW more than they are asked to."""
    head = _REPLACEMENT_HEAD + ".visible .const .align 4 .f32 bias;\n" * biased
    more = _ADD_BIAS * biased + _MALLOC_AND_FREE * allocates
    return head + "".join(_REPLACEMENT % (symbol_of(name), more) for name in names)


def driver_for(on_gpu):
    """For a GPU a program has no RPATH to the test driver, and finds the machine's own."""
    return (f"-L{toolkit() / 'lib64/stubs'}", "-lcuda") if on_gpu else driver_flags()


def objects_program(name, on_gpu=False, *flags):
    """Builds NAME.c."""
    libraries = toolkit() / "lib64"
    nvrtc = (f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-Wl,--as-needed", "-lnvrtc")
    source = FIXTURES / f"objects/{name}.c"
    include = f"-I{toolkit() / 'include'}"
    return compile_c(source, include, *flags, *driver_for(on_gpu), *nvrtc, name=name)


def adding_program(body, on_gpu=False, before=""):
    """A program with the helpers of adding.h.

    LOAD(name) gives a kernel that adds and allocates, under a name of three letters. `show`
    launches one to add 1, and prints what it added.
    """
    source = f"""
        #define SYMBOL(name) "_Z3" #name "PPff"
        #define KERNEL(name) PTX_ADDER(SYMBOL(name), PTX_MALLOC_AND_FREE)
        #define LOAD(name) load(PTX_HEADER PTX_MALLOC_IMPORTS KERNEL(name), SYMBOL(name))
        void test_driver_hold_events(bool hold);
        static CUfunction load(const char *image, const char *symbol) {{
            CUmodule module;
            CUfunction function;
            CHECK(cuModuleLoadData(&module, image));
            CHECK(cuModuleGetFunction(&function, module, symbol));
            return function;
        }}
        static void show(struct sum *sum, void *kernel) {{
            add(sum, kernel, 1);
            printf("%g ", take(sum));
        }}
        {before}
        int main(void) {{ CHECK(cuInit(0)); {body} return failures; }}
    """
    headers = (f"-I{toolkit() / 'include'}", "-include", FIXTURES / "objects/adding.h")
    return compile_c(source, *headers, *driver_for(on_gpu))


def replay_env(on_gpu=False):
    return {} if on_gpu else {"LD_LIBRARY_PATH": driver_library().parent}


def recorded_launches(file):
    """How often each kernel ran in a recording, by its plain name."""
    listing = cupatch("replay", file, "--list").stdout
    return Counter(re.findall(r"^ *launch \d+: (\w+)", listing, re.MULTILINE))
