"""Setuid, setgid and file-capability programs, started by an unprivileged user."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support import CUPATCH, cupatch, driver_library, native_only, patch, read_stats, run
from support.rewriting import answering_hook, copy_of, names_in, refusal
from support.snippets import driver_program

NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", f"--groups={NOBODY}")

# Shows cuInit's answer, and whether the program then has its rights and a setting for its children.
BODY = """
    int answer = cuInit(0);
    printf("%d %d %d\\n", answer, fopen(argv[1], "r+") != NULL, getenv("CUPATCH_HOOKS") != NULL);
"""
MAY_OVERRIDE_MODES = (2 << 24 | 1).to_bytes(4, "little") + (1 << 1).to_bytes(16, "little")
GRANTS = {
    "setuid": lambda file: file.chmod(0o4755),
    "setgid": lambda file: file.chmod(0o2755),
    "capability": lambda file: os.setxattr(file, "security.capability", MAY_OVERRIDE_MODES),
}


class Site:
    """A folder with a secret that the caller may not write, and a folder that is the caller's."""

    def __init__(self, top, grant):
        self.top, self.grant = top, grant
        self.runtime, self.secret, self.own = top / "opt/libs", top / "etc/secret", top / "own"
        os.chown(top, 0, NOBODY)
        top.chmod(0o750)
        self.secret.parent.mkdir(0o755)
        self.secret.write_text("secret")
        self.secret.chmod(0o660)
        self.own.mkdir()
        os.chown(self.own, NOBODY, NOBODY)

    def install(self, *options):
        app = patch(driver_program(BODY), self.top, "--runtime-dir", self.runtime, *options)
        copy_of(driver_library(), self.runtime)  # the caller may be unable to read the checkout
        self.grant(app)

    def start(self, **options):
        options.setdefault("cwd", self.own)
        return run(*AS_NOBODY, self.top / "app.hooked", self.secret, **options)


@pytest.fixture(params=GRANTS)
def site(request):
    native_only("the kernel gives no privileges to what qemu reads")
    if os.geteuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("needs root and setpriv, to be two users")
    with tempfile.TemporaryDirectory() as top:
        site = Site(Path(top), GRANTS[request.param])
        probe = copy_of(Path(shutil.which("head")), site.top)
        try:
            site.grant(probe)
            run(*AS_NOBODY, probe, site.secret)
        except (OSError, AssertionError):
            pytest.skip(f"{request.param} has no effect here")
        probe.unlink()
        yield site


def test_stored_hooks_work_and_the_environment_is_ignored(site):
    site.install("--hook", answering_hook(7))
    theirs = copy_of(answering_hook(8), site.own)
    env = {"CUPATCH_HOOKS": theirs, "CUPATCH_LOG": site.secret, "CUPATCH_DISABLE": 1}
    result = site.start(env=env)
    assert (result.stdout, result.stderr) == ("7 1 0\n", "")
    assert site.secret.read_text() == "secret"


def test_a_standalone_program_that_is_given_privileges_loads_nothing_and_says_so(site):
    original = driver_program(BODY, f"-Wl,-rpath,{site.top}")
    site.grant(patch(original, site.top, "--standalone", "--hook", answering_hook(7)))
    copy_of(driver_library(), site.top)
    result = site.start(env={"CUPATCH_LOG": "stderr"})
    assert result.stdout == "0 1 0\n"
    assert "runs without cupatch: the process has privileges" in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_list_of_hooks_travels_in_the_runtime_dir(site):
    site.install(f"--set=hooks={answering_hook(7)}")
    assert site.start().stdout == "7 1 0\n"


def test_neither_the_rank_nor_home_comes_from_the_caller(site):
    site.install(f"--set=stats={site.own}/%r.json", "--set=log=~/log")
    site.start(env={"RANK": 5, "HOME": site.own})
    assert names_in(site.own) == ["0.json"]


@pytest.mark.parametrize("part", ["opt", "opt/libs", "opt/libs/libanswer*"])
@pytest.mark.parametrize("change", ["chmod", "chown"])
def test_no_hook_is_loaded_from_where_others_can_write(site, part, change):
    site.install("--hook", answering_hook(7))
    [path] = site.top.glob(part)
    run(change, {"chmod": "o+w", "chown": NOBODY}[change], path)
    result = site.start(status=2)
    assert result.stdout == ""
    assert result.stderr.startswith(f"cupatch: {path} ")
    assert "a privileged program must not use it" in result.stderr


@pytest.mark.parametrize("site", ["setuid", "capability"], indirect=True)
def test_a_guarded_file_is_written_with_the_programs_rights_whatever_the_umask(site):
    site.install(f"--set=stats={site.top}/var/stats.json", f"--set=trace={site.top}/var/trace")
    start = (*AS_NOBODY, site.top / "app.hooked", site.secret)
    assert run("sh", "-c", 'umask 0; exec "$@"', "sh", *start).stderr == ""
    assert read_stats(site.top / "var/stats.json")["calls"]["cuInit"]["count"] == 1
    assert {path.stat().st_mode & 0o022 for path in (site.top / "var").glob("**/*")} == {0}
    assert (site.top / "var").stat().st_mode & 0o022 == 0


def test_a_relative_name_is_written_with_the_callers_rights(site):
    site.install("--set=log=secret")
    result = site.start(cwd=site.secret.parent)
    assert "Permission denied" in result.stderr
    assert (result.stdout, site.secret.read_text()) == ("0 1 0\n", "secret")

    assert site.start().stdout == "0 1 0\n"
    assert (site.own / "secret").read_text().startswith("cuInit(")
    assert (site.own / "secret").stat().st_uid == NOBODY


@pytest.mark.parametrize("name", ["file-link", "folder-link/secret", "folder-link/new/log", "hard"])
def test_a_link_in_the_callers_folder_gains_nothing(site, name):
    (site.own / "file-link").symlink_to(site.secret)
    (site.own / "folder-link").symlink_to(site.secret.parent)
    os.link(site.secret, site.own / "hard")
    site.install(f"--set=log={site.own / name}")
    assert "Permission denied" in site.start().stderr
    assert (names_in(site.secret.parent), site.secret.read_text()) == (["secret"], "secret")


def test_a_descriptor_that_the_caller_can_only_read_gains_nothing(site):
    site.secret.chmod(0o664)
    site.install("--set=log=/dev/fd/3")
    start = (*AS_NOBODY, site.top / "app.hooked", site.secret)
    assert "CUPATCH_LOG stops" in run("sh", "-c", 'exec "$@" 3<"$0"', site.secret, *start).stderr
    assert site.secret.read_text() == "secret"


@pytest.mark.parametrize("site", ["setuid"], indirect=True)
@pytest.mark.parametrize(
    "setting", ["trace=trace", "trace={}/t", "sources={}/new", "swap=kernels", "record={}/r"]
)
def test_other_settings_need_a_guarded_path(site, setting):
    site.install("--set", setting.format(site.own))
    assert "a privileged program" in site.start(status=2).stderr
    assert names_in(site.own) == []


@pytest.mark.parametrize(
    ("mode", "folder"),
    [(0o777, "."), (0o775, "."), (0o1777, "."), (0o777, "new"), (0o757, "../link/new")],
)
def test_a_runtime_dir_that_others_can_change_is_refused(mode, folder, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(mode)
    (tmp_path / "link").symlink_to("shared")
    line = refusal(driver_program(BODY), "-o", tmp_path / "app", "--runtime-dir", shared / folder)
    assert f"{shared} can be written to by others" in line
    assert (names_in(tmp_path), names_in(shared)) == (["link", "shared"], [])


def test_a_new_runtime_dir_is_guarded_whatever_the_umask(tmp_path):
    (tmp_path / "sticky").mkdir()
    (tmp_path / "sticky").chmod(0o1777)
    folder = tmp_path / "sticky/new"
    command = (CUPATCH, driver_program(BODY), "-o", tmp_path / "app", "--runtime-dir", folder)
    run("sh", "-c", 'umask 0; exec "$@"', "sh", *command)
    assert folder.stat().st_mode & 0o777 == 0o755
    cupatch("verify", tmp_path / "app")
