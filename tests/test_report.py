import base64
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import mpicpab
from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks
from mpicpab.plots.page import MAX_ROWS, write_report
from mpicpab.warping.options import WarpOptions
from tests.support import run

ALWAYS = {"before", "after", "grid", "jacobian", "residuals", "diagnostics"}
ERROR_BARS = {"uncertainty", "ellipses"}
NAMES = ["<script>alert(1)</script>", '"><img src=x>', "&amp; {{ 7*7 }}", "$x^$", "Zellkern ä 核"]


class Page(HTMLParser):
    """Its tags, its text, and its figures and tables by their ids."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.figures, self.tables, self.cell = [], "", {}, {}, False
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, attributes))
        if tag in ("figure", "table"):
            self.id = attributes["id"]
        elif tag == "img":
            self.figures[self.id] = attributes["src"]
        elif tag == "tr":
            self.tables.setdefault(self.id, []).append([])
        elif tag in ("td", "th"):
            self.tables[self.id][-1].append("")
            self.cell = True

    def handle_endtag(self, tag):
        self.cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self.cell:
            self.tables[self.id][-1][-1] += data

    def column(self, table, label):
        header, *rows = self.tables[table]
        return [row[header.index(label)] for row in rows]


def pairs(ndim, count=30):
    rng = np.random.default_rng(0)
    source = rng.uniform(0, 60, (count, ndim))
    return source, source + 2 * np.sin(source[:, ::-1] / 20) + rng.normal(0, 0.2, source.shape)


def report(posterior, folder, images=(), ranks=None):
    ranks = ranks or Ranks()
    ranks.on_root(lambda: mpicpab.save(posterior, folder / "run.h5", overwrite=True))
    job = Job(ranks, quiet=True)
    write_report(str(folder / "run.h5"), images, str(folder / "report.html"), WarpOptions(), None, job)
    return Page(folder / "report.html")


@pytest.fixture(scope="module")
def landmarks():
    source, target = pairs(2)
    target[11] += 9
    return mpicpab.fit(source, target, names=NAMES * 6, cells=(3, 3), particles=200)


@pytest.fixture(scope="module")
def folder(landmarks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    mpicpab.save(landmarks, folder / "<i>run.h5")
    np.save(folder / "image.npy", np.random.default_rng(0).random((60, 60)))
    return folder


@pytest.fixture(scope="module")
def page(folder):
    run("report", "<i>run.h5", "image.npy", "image.npy", cwd=folder)
    return Page(folder / "report.html")


def test_the_page_has_every_figure_and_needs_no_other_file(page):
    assert page.figures.keys() == ALWAYS | ERROR_BARS
    ids = {f"#{attributes.get('id')}" for _, attributes in page.tags}
    assert all(attributes["href"] in ids for _, attributes in page.tags if "href" in attributes)
    assert not re.search(r"url\(|@import", page.text)
    for name, address in page.figures.items():
        kind, content = address.split(";base64,")
        assert kind == ("data:image/jpeg" if name in ("before", "after") else "data:image/svg+xml")
        if "svg" in kind:
            parts = ElementTree.fromstring(base64.b64decode(content)).iter()
            links = [link for part in parts for key, link in part.items() if key.endswith("href")]
            assert links
            assert all(link.startswith(("#", "data:")) for link in links)


def test_landmarks_are_sorted_by_residual_and_the_wrong_one_is_marked(page, landmarks):
    rows = np.array(page.column("pairs", "Row"), int) - 1
    residuals = np.linalg.norm(landmarks.residuals, axis=1)
    assert rows.tolist() == np.argsort(-residuals).tolist()
    assert np.allclose(np.array(page.column("pairs", "Residual"), float), residuals[rows], rtol=0.01)
    assert rows[0] == 11
    assert page.tags.count(("tr", {"class": "suspect"})) == 1


def test_advice_and_diagnostics_are_in_numbers(page, landmarks):
    source, target = (
        np.array([cell.split(", ") for cell in page.column("places", label)], float)
        for label in ("In the source", "In the target, about")
    )
    assert np.allclose(landmarks.transform(source), target, atol=0.01)
    assert page.column("temperatures", "Temperature")[-1] == "1"
    assert f"{landmarks.diagnostics['log_evidence']:.2f}" == dict(page.tables["facts"])["log evidence"]


def test_names_stay_text(page):
    rows = np.array(page.column("pairs", "Row"), int) - 1
    assert page.column("pairs", "Name") == [NAMES[row % 5] for row in rows]
    assert NAMES[1] in dict(page.tables["facts"])["suspect pairs"]
    assert "<i>run.h5" in page.text
    tags = [tag for tag, _ in page.tags]
    assert not {"script", "i"} & set(tags)
    assert tags.count("img") == len(page.figures)


@pytest.mark.parametrize(
    ("ndim", "options", "error_bars"),
    [
        (1, {"method": "laplace", "cross_validate": True, "boundary": "fixed"}, True),
        (1, {"method": "gd", "iterations": 20}, False),
        (2, {"method": "metropolis", "sigma": 0.3, "amplitude": 2, "noise": "gaussian"}, True),
        (2, {"method": "pf", "particles": 50, "iterations": 5, "cross_validate": True}, False),
        (3, {"method": "laplace", "particles": 2}, True),
        (3, {"method": "map", "volume_preserving": True}, False),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_each_method_and_dimension(ndim, options, error_bars, tmp_path):
    np.save(image := str(tmp_path / "image.npy"), np.random.default_rng(0).random((60,) * ndim))
    posterior = mpicpab.fit(*pairs(ndim), cells=(2,) * ndim, **options)
    page = report(posterior, tmp_path, [image] * 2 * error_bars)
    assert page.figures.keys() == (ALWAYS | ERROR_BARS if error_bars else ALWAYS)
    assert ("places" in page.tables) == error_bars
    assert ("This result is a point estimate, with no error bars" in page.text) != error_bars
    assert not re.search(r"\bnan\b|\binf\b", page.text)


def test_chains_that_have_not_converged_give_no_error_bars(tmp_path):
    with pytest.warns(RuntimeWarning):
        posterior = mpicpab.fit(*pairs(1), cells=4, method="metropolis", proposal_scale=1e-5, iterations=50)
    page = report(posterior, tmp_path)
    assert page.figures.keys() == ALWAYS
    assert "no error bars, as the chains have not converged" in page.text


def test_a_dense_field_shows_a_sample_and_says_so(tmp_path):
    field = np.random.default_rng(0).normal(1, 0.3, (60, 80, 2))
    field[20:45, 30:60] = np.nan
    page = report(mpicpab.fit_dense(field, method="laplace", cells=(6, 6), amplitude=2, length=20), tmp_path)
    assert page.tables["pairs"][0] == ["Residual", "Chance", "Source", "Target"]
    assert f"the worst {MAX_ROWS} of a sample of" in page.text
    assert "Leave-one-out" not in page.text
    x, y = map(float, page.column("places", "In the source")[0].split(", "))
    assert np.isnan(field[round(y), round(x)]).all()


def test_the_page_does_not_grow_with_the_landmarks(landmarks, tmp_path):
    rows = np.arange(200_000) % 30
    many = {name: getattr(landmarks, name)[rows] for name in ("source", "target", "residuals", "surprise")}
    diagnostics = landmarks.diagnostics | {"pairs": len(rows)}
    page = report(replace(landmarks, names=None, diagnostics=diagnostics, **many), tmp_path)
    assert page.column("pairs", "Row")[:2] == ["12", "42"]
    assert (tmp_path / "report.html").stat().st_size < 2e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["<i>run.h5"], "report.html exists"),
        (["image.npy", "--out", "new.html"], "cannot read image.npy as an mpicpab result"),
        (["<i>run.h5", "image.npy", "gone.png", "--out", "new.html"], "gone.png"),
        (["<i>run.h5", "image.npy"], "or neither"),
        (["<i>run.h5", "--scale", "4"], "--scale does not apply to a report without images"),
        (["<i>run.h5", "--out", "image.npy", "--overwrite"], "ends in .html"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(arguments, message, folder, page):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    (line,) = run("report", *arguments, cwd=folder, status=2).stderr.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.mpi
def test_ranks_write_the_same_page(ranks, shared_path, tmp_path_factory):
    posterior = mpicpab.fit(*pairs(2), comm=ranks.comm, method="laplace", cells=(2, 2), particles=50)
    images = [str(shared_path / name) for name in ("source.npy", "target.npy")]
    ranks.on_root(lambda: [np.save(path, np.eye(60, k=9 * i)) for i, path in enumerate(images)])
    together = report(posterior, shared_path, images, ranks)
    if ranks.is_root:
        alone = report(posterior, tmp_path_factory.mktemp("alone"), images)
        assert (together.text, together.figures) == (alone.text, alone.figures)
