"""Imports run one way."""

import re

import pytest

from tests.support import ROOT, finish, python, start

LAYERS = (("parallel",), ("cpab", "linalg"), ("inference",), ("io",), ("plots", "fitting", "warping"))


@pytest.mark.parametrize(
    ("height", "package"), [(i, name) for i, layer in enumerate(LAYERS) for name in layer]
)
def test_a_package_imports_only_those_below_it(height, package):
    source = "\n".join(path.read_text() for path in (ROOT / "mpicpab" / package).rglob("*.py"))
    above = {name for layer in LAYERS[height:] for name in layer} - {package}
    allowed = {"warping"} if package == "plots" else set()  # the report shows warped images
    assert set(re.findall(r"from mpicpab\.(\w+)", source)) & above <= allowed
    assert ("from mpi4py" in source) == (package == "parallel")


@pytest.mark.parametrize("command", ["infer", "warp", "report", "solve"])
def test_help_loads_nothing_heavy(command):
    done = finish(start(python("-X", "importtime", "-m", f"mpicpab.{command}", "--help")))
    assert "usage:" in done.stdout
    assert not re.search(r"\| +(numpy|numba|mpi4py)\b", done.stderr)
