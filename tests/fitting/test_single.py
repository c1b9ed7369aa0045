import signal
from contextlib import suppress

import pytest

from mpicpab.errors import InputError, Stopped
from mpicpab.fitting.single import free_name
from mpicpab.io.checkpoint import checkpoint_of
from mpicpab.parallel.ranks import Ranks
from scripts.kill_and_resume import TOLERANCE, difference
from tests.fitting.support import QUICK, field, fit, landmarks
from tests.support import finish, python, run, start

SMALL = {"cells": "2x2", "restarts": 2}
FITS = {
    "smc": (landmarks, SMALL | {"particles": 50}),
    "smc from the prior": (None, SMALL | {"start": "prior", "particles": 50, "sigma": 40}),
    "map": (landmarks, SMALL | {"method": "map"}),
    "laplace on a fine grid": (None, {"method": "laplace", "cells": "1600", "particles": 70}),
    "gd": (landmarks, SMALL | {"method": "gd", "iterations": 40}),
    "metropolis": (landmarks, SMALL | {"method": "metropolis", "iterations": 400, "chains": 2}),
    "the paper's walk": (None, {"method": "metropolis", "iterations": 1500, "proposal_scale": 1e-5}),
    "pf": (None, QUICK | {"iterations": 40}),
    "pf with two particles": (None, QUICK | {"particles": 2}),
    "cross-validation": (landmarks, SMALL | {"cross_validate": True, "particles": 30}),
    "dense smc": (field, SMALL | {"particles": 30, "noise": "gaussian"}),
    "dense pf": (field, SMALL | QUICK),
}


def is_finished(out, *arguments, **options):
    with suppress(Stopped):
        fit(out, *arguments, resume=True, **options)
    return out.exists()


@pytest.mark.mpi
@pytest.mark.parametrize("name", FITS)
def test_a_run_resumed_on_other_ranks_ends_as_one_left_alone(ranks, shared_path, name):
    make, options = FITS[name]
    paths = ranks.on_root(lambda: make(shared_path)) if make else ()
    whole, out = shared_path / "whole.h5", shared_path / "resumed.h5"
    steps = ranks.on_root(lambda: len(fit(whole, paths, **options)))
    options = options | {"stop": steps // 3}
    assert not is_finished(out, paths, ranks, **options)
    ranks.on_root(lambda: is_finished(out, paths, Ranks(), **options))
    lines = fit(out, paths, ranks, resume=True, **options | {"stop": None})
    assert len(lines) <= steps - 2 * (steps // 3)
    assert difference(whole, out) < TOLERANCE
    assert not checkpoint_of(out).exists()


def test_a_stop_after_every_step_changes_no_bit(tmp_path):
    paths, options = landmarks(tmp_path), SMALL | {"particles": 30}
    steps = len(fit(tmp_path / "whole.h5", paths, **options))
    finished = [is_finished(tmp_path / "out.h5", paths, stop=1, **options) for _ in range(steps + 1)]
    assert finished == [False] * steps + [True]
    assert difference(tmp_path / "whole.h5", tmp_path / "out.h5") == 0
    fit(tmp_path / "other.h5", paths, seed=1, **options)
    assert difference(tmp_path / "whole.h5", tmp_path / "other.h5") > 1000 * TOLERANCE


def test_an_unfinished_run_is_only_dropped_on_request(tmp_path):
    out = tmp_path / "out.h5"
    assert not is_finished(out, stop=3, **QUICK)
    with pytest.raises(InputError, match="unfinished run"):
        fit(out, **QUICK)
    with pytest.raises(InputError, match="No such file"):
        fit(out, [tmp_path / "absent.csv"], overwrite=True, **QUICK)
    assert checkpoint_of(out).exists()
    assert len(fit(out, overwrite=True, seed=1, **QUICK)) == QUICK["iterations"]
    assert list(tmp_path.iterdir()) == [out]


def test_resume_keeps_a_finished_result_and_replaces_another_only_on_request(tmp_path):
    out = tmp_path / "out.h5"
    fit(out, **QUICK)
    assert fit(out, resume=True, **QUICK) == fit(out, resume=True, overwrite=True, **QUICK) == []
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        fit(out, resume=True, seed=1, **QUICK)
    assert not fit(out, resume=True, **QUICK)
    assert fit(out, resume=True, overwrite=True, seed=1, **QUICK)


def test_the_default_name_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("run.h5", "run-2.h5.checkpoint"):
        (tmp_path / name).touch()
    assert (free_name(resume=False).name, free_name(resume=True).name) == ("run-3.h5", "run-2.h5")


@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGTERM, 0), (signal.SIGUSR1, 2)])
def test_a_signal_stops_the_command_with_a_checkpoint(tmp_path, number, ranks):
    out = tmp_path / "my run.h5"
    flags = ["--method", "pf", "--particles", 20, "--iterations", 10**6, "--out", out]
    process = start(python("-m", "mpicpab.infer", *flags, ranks=ranks))
    assert process.stderr.readline().startswith("pf: iteration 1 of")
    process.send_signal(number)
    done = finish(process)
    assert (done.returncode, done.stderr.count(f"--resume --out '{out}'")) == (75, 1)
    assert "seed was 0 and is now 3" in run("infer", *flags, "--resume", "--seed", 3, status=2).stderr
