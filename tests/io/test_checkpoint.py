import resource
from contextlib import contextmanager

import h5py
import pytest

from mpicpab.errors import Failure, InputError, Stopped
from mpicpab.io.checkpoint import checkpoint_of
from scripts.kill_and_resume import difference
from tests.fitting.support import QUICK, Interrupted, fit, landmarks

OPTIONS = QUICK | {"cells": "2x2", "sigma": 1, "amplitude": 3, "length": 50}


@pytest.fixture
def stopped(tmp_path):
    """The output and the inputs of a run that has left a checkpoint."""
    run = tmp_path / "out.h5", landmarks(tmp_path)
    with pytest.raises(Stopped):
        fit(*run, stop=1, **OPTIONS)
    return run


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_other_data_or_options_are_refused_by_name(stopped, tmp_path):
    before = checkpoint_of(stopped[0]).read_bytes()
    with pytest.raises(InputError, match="particles was 20 and is now 21"):
        fit(*stopped, resume=True, **OPTIONS | {"particles": 21})
    with pytest.raises(InputError, match="the pairs differ"):
        fit(stopped[0], landmarks(tmp_path, seed=1), resume=True, overwrite=True, **OPTIONS)
    assert checkpoint_of(stopped[0]).read_bytes() == before


def test_a_damaged_or_foreign_checkpoint_is_refused(stopped):
    path = checkpoint_of(stopped[0])
    with h5py.File(path, "r+") as file:
        file["stages/pf"].attrs["novelty"] = 1
    with pytest.raises(InputError, match="another version"):
        fit(*stopped, resume=True, **OPTIONS)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="cannot read"):
        fit(*stopped, resume=True, **OPTIONS)


@pytest.mark.parametrize(("every", "name"), [(1e-9, "out.h5.checkpoint"), (60, "out.h5")])
def test_a_disk_with_no_room_keeps_the_last_good_file(stopped, tmp_path, every, name):
    fit(tmp_path / "whole.h5", stopped[1], **OPTIONS)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(Failure, match=f"cannot write .*{name}: File too large"), room_for(2000):
        fit(*stopped, resume=True, every=every, **OPTIONS)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    fit(*stopped, resume=True, **OPTIONS)
    assert difference(stopped[0], tmp_path / "whole.h5") == 0


def test_a_crash_leaves_a_periodic_checkpoint(tmp_path, monkeypatch):
    def crash(job, text):
        if "iteration 11" in text:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Interrupted, "progress", crash)
        with pytest.raises(MemoryError):
            fit(tmp_path / "out.h5", every=1e-9, **QUICK)
    assert 2 <= len(fit(tmp_path / "out.h5", resume=True, **QUICK)) <= 9
