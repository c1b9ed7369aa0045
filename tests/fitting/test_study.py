import csv
from pathlib import Path

import pytest

from mpicpab.errors import InputError, Stopped
from mpicpab.fitting.options import FileOptions
from mpicpab.fitting.study import fit_study, result_names
from mpicpab.inference.options import FitOptions
from scripts.kill_and_resume import difference
from tests.fitting.support import Interrupted, fit, landmarks
from tests.support import run

OPTIONS = {"method": "map", "cells": "2x2", "restarts": 1}


def make_study(folder, count):
    return [tuple(landmarks(folder, f"slide {i}", seed=i)) for i in range(count)]


def summary(folder):
    with open(folder / "summary.csv", newline="") as file:
        return list(csv.DictReader(file))


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.h5")}


def test_a_bad_pair_stops_no_other_and_a_rerun_fits_only_it(tmp_path):
    study, table, out = make_study(tmp_path, 3), tmp_path / "pairs.csv", tmp_path / "my study"
    table.write_text(
        "source,target\n" + "".join(f"{source.name},{target.name}\n" for source, target in study)
    )
    good = study[1][1].read_text()
    study[1][1].write_text(good + "5,5\n")
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]

    done = run("infer", table, "--out", out, *flags, ranks=2, status=2)
    assert (done.stdout.count("pair 2: error"), done.stderr.count("1 of 3 pairs")) == (1, 1)
    assert [row["status"][:5] for row in summary(out)] == ["done", "error", "done"]
    assert "20 rows correspond, delete the rest" in summary(out)[1]["status"]
    fit(tmp_path / "alone.h5", study[2], **OPTIONS)
    assert difference(tmp_path / "alone.h5", out / summary(out)[2]["result"]) == 0

    before = stamps(out)
    study[1][1].write_text(good)
    run("infer", "pairs.csv", "--out", out, *flags, cwd=tmp_path)
    assert [row["status"] for row in summary(out)] == ["done"] * 3
    assert len(stamps(out).items() - before.items()) == 1


@pytest.mark.mpi
def test_a_stopped_study_carries_on_even_while_it_overwrites(ranks, shared_path):
    study, out = ranks.on_root(lambda: make_study(shared_path, ranks.size + 1)), shared_path / "out"

    def attempt(stop=None, overwrite=False, seed=0):
        options = FitOptions(seed=seed, **OPTIONS)
        fit_study(study, out, overwrite, FileOptions(resume=True), options, Interrupted(ranks, stop))
        return ranks.on_root(lambda: stamps(out))

    attempt()
    with pytest.raises(InputError, match="could not be fitted"):
        attempt(seed=1)
    with pytest.raises(Stopped):
        attempt(stop=1, overwrite=True, seed=1)
    assert [row["status"] for row in summary(out)].count("stopped") == 1
    before = ranks.on_root(lambda: stamps(out))
    assert len(attempt(overwrite=True, seed=1).items() - before.items()) == 1
    assert {row["status"] for row in summary(out)} == {"done"}


def test_results_have_plain_names_that_differ_in_any_letter_case():
    names = result_names([(Path(f"/-x/{name}.csv"), Path("/b/c.csv")) for name in ("a b", "A;b", "z" * 250)])
    assert names[:2] == ["x-a_b__b-c.h5", "x-A_b__b-c+2.h5"]
    assert len(names[2]) < 230
