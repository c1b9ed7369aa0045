import re

import numpy as np
import PIL.Image

from scripts.paper import timings
from scripts.paper.__main__ import END, START, with_tables
from tests.support import ROOT, finish, python, start


def pixels(path):
    with PIL.Image.open(path) as picture:
        return np.asarray(picture.convert("L"))


def rows(text, title):
    """The cells of the table under a heading, by its first column."""
    lines = text.split(title)[1].split("\n\n")[1].splitlines()[2:]
    return {cells[0]: cells[1:] for cells in (re.split(r" *\| *", line)[1:-1] for line in lines)}


def test_a_quick_run_makes_every_figure_and_table(tmp_path):
    done = finish(start(python("-m", "scripts.paper", "--quick", "--cores", 1), cwd=tmp_path))
    assert done.returncode == 0, done.stderr
    out = tmp_path / "results" / "paper"
    for name in ("field", "tessellation", "image", "fits", "traces"):
        assert np.mean(pixels(out / f"{name}.png") < 200) > 0.01
    text = (out / "tables.md").read_text("utf-8")
    fits, times = rows(text, "The fits"), rows(text, "transformation")
    assert [cells[-1] for cells in fits.values()] == ["no", "no", "no", "yes"]
    assert float(fits["`smc`"][2]) < 0.7 < float(fits["`pf`"][2])  # the noise is 1.4 px
    assert times["1"][0] == "0.78 s"
    assert times["1"][2].endswith("s")
    assert times["2"][2:] == ["more ranks than cores", "", ""]
    assert list(rows(text, "one iteration")) == ["1", "2", "8", "24", "48", "72", "96"]


def test_ratios_come_from_the_times():
    table = rows(timings.table("pf", {1: 0.5, 2: 0.4}, cores=2), "iterations")
    assert table["2"] == ["105 s", "1.9x", "400 ms", "1.25x", "262x"]
    assert table["4"] == ["65 s", "3.06x", "more ranks than cores", "", ""]


def test_ranks_that_turn_out_to_share_cores_are_no_scaling(monkeypatch):
    monkeypatch.setattr(timings, "worker", lambda *_, ranks: {"ranks": ranks, "cores": 2, "seconds": 1.0})
    seconds = timings.measure("pf", cores=8, seconds=0)
    assert list(seconds) == [1, 2]
    assert rows(timings.table("pf", seconds, cores=8), "iterations")["8"][2] == "more ranks than cores"


def test_refreshing_the_page_changes_only_its_tables():
    page = (ROOT / "docs" / "paper.md").read_text("utf-8")
    assert with_tables(page, r"\1") == f"{page.split(START)[0]}{START}\n\\1\n{END}{page.split(END)[1]}"


def test_the_picture_is_small(tmp_path):
    done = finish(start(python("-m", "scripts.picture"), cwd=tmp_path))
    assert done.returncode == 0, done.stderr
    made, kept = tmp_path / "results" / "readme.png", ROOT / "docs" / "images" / "readme.png"
    assert pixels(made).shape == pixels(kept).shape
    assert max(made.stat().st_size, kept.stat().st_size) < 300_000
