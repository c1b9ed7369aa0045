"""The compile cache, through a tiny package that each test sets up and runs in new processes."""

import os
import platform

import pytest

from tests.support import finish, python, start

CALLEE = """
from mpicpab.jit import inline

@inline
def constant():
    return {}
"""
CALLER = """
from mpicpab.jit import kernel
from toy import callee

@kernel
def add(x):
    return x + callee.constant()
"""
MAIN = """
import os, sys, time
from toy.caller import add
{}
print(add(1), len(add.stats.cache_misses))
"""
RACE = """
open(f"ready-{os.getpid()}", "w").close()
while sum(name.startswith("ready") for name in os.listdir()) < 3:
    time.sleep(0.01)
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


@pytest.fixture
def launch(tmp_path):
    for folder in ("toy", "home", "scratch"):
        (tmp_path / folder).mkdir()
    for name, text in {"__init__": "", "callee": CALLEE.format(1), "caller": CALLER}.items():
        (tmp_path / "toy" / f"{name}.py").write_text(text)
    places = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "scratch")}
    unset = {"XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": ""}

    def launch(before="", **variables):
        return start(python("-B", "-c", MAIN.format(before)), places | unset | variables, cwd=tmp_path)

    return launch


def outcome(process):
    """The kernel's result, and whether the process compiled it."""
    done = finish(process)
    assert done.returncode == 0, done.stderr
    result, compiled = done.stdout.split()
    return int(result), compiled == "1"


def test_racing_processes_compile_once_and_an_edited_callee_again(launch, tmp_path):
    racers = [launch(RACE) for _ in range(3)]
    assert sorted(map(outcome, racers)) == [(2, False), (2, False), (2, True)]
    (tmp_path / "toy" / "callee.py").write_text(CALLEE.format(5))
    assert outcome(launch()) == (6, True)


def test_an_unwritable_home_and_install_still_cache(launch, tmp_path):
    """Files stand where folders must go, since root ignores permissions."""
    (tmp_path / "home" / ".cache").touch()
    (tmp_path / "toy" / "__pycache__").touch()
    assert [outcome(launch()) for _ in range(2)] == [(2, True), (2, False)]
    assert (tmp_path / "scratch" / f"mpicpab-{os.getuid()}").stat().st_mode & 0o777 == 0o700


def test_nowhere_to_write_and_a_full_disk_only_cost_time(launch, tmp_path):
    assert outcome(launch(FULL_DISK)) == (2, True)
    (tmp_path / f"mpicpab-{os.getuid()}").touch()
    assert outcome(launch(HOME=os.devnull, TMPDIR=str(tmp_path))) == (2, True)


def test_two_kinds_of_cpu_share_a_home(launch, tmp_path):
    other = {
        "NUMBA_CPU_NAME": "x86-64" if platform.machine() == "x86_64" else "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    for compiled in (True, False):
        assert list(map(outcome, [launch(), launch(**other)])) == [(2, compiled)] * 2
    assert len(list((tmp_path / "home" / ".cache" / "mpicpab").iterdir())) == 2
