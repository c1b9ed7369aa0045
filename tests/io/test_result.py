from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
import pytest

from mpicpab import InputError, fit, load, save
from mpicpab.cpab.diffeomorphism import Diffeomorphism
from tests.inference.scenes import landmarks

SOURCE, TARGET = landmarks(20)
NAMES = ["é <b>", "=1+1", "", *map(str, range(17))]


@pytest.fixture(scope="module")
def posterior():
    options = {"cells": (2, 3), "particles": 20, "cross_validate": True}
    return fit(SOURCE, TARGET, names=NAMES, uncertainty=np.linspace(1, 2, 20), **options)


def assert_equal(first, second):
    for field in fields(first):
        mine, other = getattr(first, field.name), getattr(second, field.name)
        if isinstance(mine, Diffeomorphism):
            assert_equal(mine, other)
        else:
            np.testing.assert_equal(*(map(repr, (mine, other)) if field.name == "space" else (mine, other)))


def test_everything_comes_back(posterior, tmp_path):
    save(posterior, tmp_path / "run.h5")
    assert_equal(load(tmp_path / "run.h5"), posterior)


def test_a_point_estimate_in_1d_comes_back(tmp_path):
    estimate = fit(*landmarks(20, 1), method="map")
    save(estimate, tmp_path / "run.h5")
    assert_equal(load(tmp_path / "run.h5"), estimate)


def test_arviz_opens_it(tmp_path):
    import arviz

    found = fit(SOURCE, TARGET, method="metropolis", cells=(1, 1), chains=3, noise="gaussian")
    save(found, tmp_path / "run.h5")
    opened = arviz.from_netcdf(tmp_path / "run.h5")
    np.testing.assert_equal(
        opened.posterior["theta"].values.reshape(found.draws.theta.shape), found.draws.theta
    )
    assert opened.posterior.sizes["chain"] == 3
    assert float(arviz.rhat(opened)["sigma"]) < 1.05


def test_a_file_of_format_1_means_what_it_did():
    """It holds a fit to `landmarks(20)`. Its last bits belong to the CPU, and nothing else may move."""
    stored = load(Path(__file__).with_name("result-format-1.h5"))
    np.testing.assert_allclose(stored.source, SOURCE)
    np.testing.assert_allclose(stored.transform([[30, 60]]), [[39.05838, 75.33847]], atol=1e-4)
    assert stored.predict([[30, 60]], noise=True).shape == (20, 1, 2)
    assert stored.names == NAMES


def test_an_existing_file_is_kept_unless_told(posterior, tmp_path):
    (tmp_path / "run.h5").write_text("notes")
    with pytest.raises(InputError, match="exists"):
        save(posterior, tmp_path / "run.h5")
    assert (tmp_path / "run.h5").read_text() == "notes"
    save(posterior, tmp_path / "run.h5", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.attrs.update(format_version=2), "upgrade"),
        (lambda file: file.attrs.pop("format"), "not an mpicpab result"),
        (lambda file: file.pop("model"), "cannot read"),
        (lambda file: file["model"].attrs.update(cells=(5, 5)), "damaged"),
    ],
)
def test_other_files_are_refused(posterior, tmp_path, damage, cause):
    save(posterior, tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        damage(file)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "run.h5")
