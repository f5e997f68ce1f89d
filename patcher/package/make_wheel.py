"""Packs a build as a wheel: pip's backend, and `make_wheel.py TREE PLATFORM FOLDER` for a release.

The wheel has no Python in it. All of an install goes under its data folder, which pip unpacks into
the environment's prefix, so the command finds its libraries as it does in any other.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class UnsupportedOperation(Exception):
    """The standard gives it this name."""


def _cmake(*words: object) -> None:
    subprocess.run(["cmake", *map(str, words)], check=True)


def _project(tree: Path, name: str) -> str:
    cache = (tree / "CMakeCache.txt").read_text(encoding="utf-8")
    [value] = re.findall(rf"^CMAKE_PROJECT_{name}:STATIC=(.*)", cache, re.MULTILINE)
    return str(value)


def _add(wheel: zipfile.ZipFile, name: str, content: bytes, mode: int = 0o644) -> list[object]:
    """Gives its row of the record."""
    member = zipfile.ZipInfo(name)
    member.external_attr = (0o100000 | mode) << 16
    wheel.writestr(member, content, zipfile.ZIP_DEFLATED)
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return [name, f"sha256={digest.decode()}", len(content)]


def pack(tree: Path, platform: str, folder: Path) -> str:
    """Gives the name of the new file."""
    version = _project(tree, "VERSION")
    stem, tag = f"cupatch-{version}", f"py3-none-{platform}"
    facts = {
        "METADATA": f"Metadata-Version: 2.1\nName: cupatch\nVersion: {version}\n"
        f"Summary: {_project(tree, 'DESCRIPTION')}\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: cupatch\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    name = f"{stem}-{tag}.whl"
    with tempfile.TemporaryDirectory() as prefix:
        _cmake("--install", tree, "--prefix", prefix)
        with zipfile.ZipFile(folder / name, "w") as wheel:
            rows = []
            for file in sorted(each for each in Path(prefix).rglob("*") if each.is_file()):
                inside = file.relative_to(prefix)
                place = f"scripts/{file.name}" if inside.parent.name == "bin" else f"data/{inside}"
                mode = 0o755 if file.stat().st_mode & 0o100 else 0o644
                rows.append(_add(wheel, f"{stem}.data/{place}", file.read_bytes(), mode))
            for each, text in facts.items():
                rows.append(_add(wheel, f"{stem}.dist-info/{each}", text.encode()))
            record, table = f"{stem}.dist-info/RECORD", io.StringIO()
            csv.writer(table).writerows([*rows, [record, "", ""]])
            _add(wheel, record, table.getvalue().encode())
    return name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """For this machine and its glibc. It installs nothing."""
    del config_settings, metadata_directory
    if not shutil.which("cmake"):
        sys.exit("cupatch: building it takes cmake and the packages that ./run build installs")
    with tempfile.TemporaryDirectory() as tree:
        more = shlex.split(os.environ.get("CMAKE_ARGS", ""))
        _cmake("-S", ROOT, "-B", tree, "-DCMAKE_BUILD_TYPE=Release", "-DBUILD_TESTING=OFF", *more)
        _cmake("--build", tree, "--parallel", len(os.sched_getaffinity(0)))
        platform = sysconfig.get_platform().replace("-", "_")
        return pack(Path(tree), platform, Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    del sdist_directory, config_settings
    raise UnsupportedOperation("cupatch has no source package; install it from a checkout")


if __name__ == "__main__":
    print("wrote", Path(sys.argv[3], pack(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))))
