"""The release packages, and programs for the old glibc versions that they must run on."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from .cache import cached
from .compilers import SHARED, compile_c
from .conda import conda_package, conda_platform
from .machine import require_tool
from .paths import FIXTURES, ROOT
from .processes import run
from .target import ARM, HOST, LOADERS, OTHER, TARGET, X86

OLD_GLIBCS = ("2.17", "2.28")
DEBIAN_NAMES = {X86: "amd64", ARM: "arm64"}


def sysroot(version: str, machine: str = TARGET) -> Path:
    package = conda_package(f"sysroot_{conda_platform(machine)}={version}")
    return package / f"{machine}-conda-linux-gnu/sysroot"


def loader(version: str, machine: str = TARGET) -> Path:
    return sysroot(version, machine) / "lib64" / LOADERS[machine].name


def sysroot_flags(version: str, machine: str = TARGET) -> tuple[str | Path, ...]:
    """Builds against that glibc, with this machine's headers for the kernel."""
    root = sysroot(version, machine)
    headers = ("-isystem", root / "usr/include")
    if machine == HOST:
        headers = ("-idirafter", "/usr/include", "-idirafter", f"/usr/include/{HOST}-linux-gnu")
    return (f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64", *headers)


def glibc_flags(version: str, machine: str = TARGET) -> tuple[str | Path, ...]:
    """For a file that runs on that glibc: it is built against 2.17, and names that loader."""
    build = (*sysroot_flags("2.17", machine), "-ldl")
    return (*build, f"-Wl,--dynamic-linker={loader(version, machine)}")


def old_driver(machine: str = TARGET) -> Path:
    """The test driver, for glibc 2.17 and later."""
    flags = ("-D_GNU_SOURCE", "-fvisibility=hidden", "-Wl,-Bsymbolic,-soname,libcuda.so.1")
    flags = (*SHARED, *flags, *glibc_flags("2.17", machine))
    sources = sorted((FIXTURES / "driver").glob("*.c"))
    return compile_c(sources, *flags, name="libcuda.so.1", machine=machine)


def glibc_env(version: str, machine: str = TARGET) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": f"{sysroot(version, machine)}/lib64:{old_driver(machine).parent}"}


def pip_install(environment: Path, *words: object, **options) -> str:
    """Into a new environment, with nothing from an index."""
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    python = environment / "bin/python"
    command = (sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "-v")
    return run(*command, *words, **options).stderr


def release_folder() -> Path:
    """A CMake tree serves one checkout, and several may share the cache."""
    return cached("release", [ROOT], lambda _: None)


def make_release(folder: Path, machine: str = HOST) -> list[Path]:
    """Copies the tarball, the .deb and the wheel of `./run release` into `folder`."""
    require_tool("g++", OTHER)
    build = release_folder()
    patterns = (f"*-{machine}.tar.gz", f"*_{DEBIAN_NAMES[machine]}.deb", f"*_{machine}.whl")
    sysroots = {
        "CUPATCH_SYSROOT": sysroot("2.17", HOST),
        "CUPATCH_OTHER_SYSROOT": sysroot("2.17", OTHER),
    }
    with (build / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for old in [*build.glob("*.tar.gz"), *build.glob("*.deb"), *build.glob("*.whl")]:
            old.unlink()
        choice = () if machine == HOST else ("--arch", machine)
        run(ROOT / "run", "release", *choice, build, env=os.environ | sysroots, timeout=900)
        packages = [package for pattern in patterns for package in build.glob(pattern)]
        return [Path(shutil.copy(package, folder)) for package in packages]


def unpack(tarball: Path) -> Path:
    """Returns the tarball's folder, under another name than it has inside."""
    run("tar", "-xf", tarball, cwd=tarball.parent)
    inside = tarball.with_name(tarball.name.removesuffix(".tar.gz"))
    return inside.rename(tarball.with_name("unpacked"))
