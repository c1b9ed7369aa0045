"""Submit the job scripts to a real SLURM. pytest collects this file only when it is named:

scripts/one_node_slurm.sh python -m pytest tests/on_slurm.py
"""

import csv
import os
import re
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import mmwrite

from scripts.kill_and_resume import TOLERANCE, difference
from scripts.matrices import laplacian
from tests.fitting.support import landmarks
from tests.support import ROOT, finish, python, run, start

SITE = """
sbatch_options=(--partition=test --nodes=1 --ntasks-per-node=2 $WAIT)
export MPICPAB_LAUNCHER=${LAUNCHER:-srun --mpi=pmi2 --kill-on-bad-exit=1 --distribution=block,Pack}
load_environment() { :; }
"""
LONG = ["infer", "--method", "pf", "--particles", "200", "--jitter", "1e-4", "--iterations"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    assert "MPICPAB_TEST_SLURM" in os.environ, "run this through scripts/one_node_slurm.sh"
    (folder := tmp_path / "my work").mkdir()
    monkeypatch.chdir(folder)
    (folder / "site.sh").write_text(SITE)
    (folder / "jobs").symlink_to(ROOT / "jobs")
    return folder


def call(*command, status=0, **env):
    done = finish(start(list(map(str, command)), {"MPICPAB_SITE": os.path.abspath("site.sh")} | env))
    assert done.returncode == status, done.stderr + log()
    return done.stdout.strip()


def log():
    return "".join(path.read_text() for path in sorted(Path().glob("slurm-*.out")))


def wait_until(condition, seconds=250):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, log()
        time.sleep(0.2)


def state(job):
    return call("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)


def test_the_manuals_jobs_run(folder):
    source, target = landmarks(folder)
    source.rename("slide 1.csv"), target.rename("slide 2.csv")
    (folder / "pairs.csv").write_text("source,target\nslide 1.csv,slide 2.csv\nslide 2.csv,slide 1.csv\n")
    np.save("slide 1.npy", np.ones((100, 100)))
    mmwrite("A.mtx", laplacian(20))
    for command in re.findall(r"^\$ (jobs/submit .*)", (ROOT / "docs/cluster.md").read_text(), re.MULTILINE):
        call("bash", "-c", command, WAIT="--wait")
    assert np.load("warped.npy").shape == (100, 100)
    assert len(list(folder.glob("study/*.h5"))) == 2
    with h5py.File("slides.h5") as result, h5py.File("x.h5") as solution:
        assert (result["diagnostics"].attrs["ranks"], len(solution["mean"])) == (2, 400)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", log())


@pytest.mark.timeout(900)
@pytest.mark.parametrize("launcher", ["", "mpirun"])
def test_a_warned_job_requeues_itself_and_ends_as_one_left_alone(folder, launcher):
    job = call("jobs/submit", "--parsable", *LONG, 8000, "--out", "my run.h5", LAUNCHER=launcher)
    wait_until(lambda: "pf: iteration" in log())
    call("scancel", "--batch", "--signal=USR1", job)
    run(*LONG, 8000, "--out", "whole.h5")
    wait_until(lambda: state(job) in ("COMPLETED", "FAILED"))
    assert state(job) == "COMPLETED", log()
    assert re.search("(?s)stopped by a signal.*requeueing.*resuming from", log())
    assert difference(folder / "whole.h5", folder / "my run.h5") < TOLERANCE


def test_the_time_limit_requeues_and_a_cancel_does_not(folder):
    job = call("jobs/submit", "--parsable", "--time=3", *LONG, 10**6)
    wait_until(lambda: re.search("(?s)requeueing.*resuming from.*pf: iteration", log()))
    before = (checkpoint := folder / f"run-{job}.h5.checkpoint").stat().st_mtime_ns
    call("scancel", job)
    wait_until(lambda: state(job) == "CANCELLED")
    assert log().count("requeueing") == 1
    assert checkpoint.stat().st_mtime_ns > before


def test_a_launcher_that_does_not_match_fails_the_job(folder):
    call("jobs/submit", "--wait", "infer", LAUNCHER="srun --mpi=none", status=2)
    assert log().count("launcher does not match") == 1
    assert not list(folder.glob("run*"))


def test_a_sweep_runs_as_a_job(folder):
    flags = ["--slurm", "--workloads", "transform", "--ranks", "2", "--seconds", "0", "--out"]
    call(*python("-m", "scripts.scaling.sweep", *flags, "my sweep"), WAIT="--wait")
    with open(folder / "my sweep" / "strong.csv") as file:
        assert [row["ranks"] for row in csv.DictReader(file)] == ["1", "2"]
