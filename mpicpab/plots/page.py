"""From a result file to its report."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.pairs import FEW
from mpicpab.inference.summary import facts
from mpicpab.io.output import atomic
from mpicpab.io.result import load
from mpicpab.parallel.job import Job
from mpicpab.plots.figures import figures
from mpicpab.plots.scene import Scene, scene_of
from mpicpab.plots.thumbnails import read_thumbnails
from mpicpab.warping.options import WarpOptions

MAX_ROWS = 500


def write_report(
    result: str,
    images: Sequence[str],
    out: str,
    options: WarpOptions,
    at: Sequence[float] | None,
    job: Job,
) -> str:
    """Write `out`, on all the job's ranks together, and return a summary."""
    ranks = job.ranks
    posterior = load(result)
    thumbnails, notes = read_thumbnails(images, posterior, options, job) if images else ([], [])
    scene = scene_of(posterior, thumbnails, at, ranks)
    drawn = figures(scene, ranks)
    with ranks.together():
        if ranks.is_root:
            files = [Path(path).name for path in (result, *images)]
            with atomic(out) as partial:
                partial.write_text(_page(scene, drawn, files, notes), "utf-8", "replace")
    return "\n".join([f"Wrote {out}.", *(f"Note on {note}" for note in notes)])


def _page(scene: Scene, drawn: dict[str, str], files: list[str], notes: list[str]) -> str:
    posterior = scene.posterior
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("mpicpab.plots", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["short"] = _short
    return pages.get_template("report.html").render(
        scene=scene,
        posterior=posterior,
        figures=drawn,
        files=files,
        notes=notes,
        facts=facts(posterior),
        pairs=_pairs(scene),
        named=any(name not in ("", str(row)) for row, name in enumerate(posterior.names or (), 1)),
        many=posterior.diagnostics["pairs"] > FEW,
        places=[
            (
                _point(place.source, posterior.space.bounds),
                _point(place.target, scene.views[0].box),
                100 * place.gain,
            )
            for place in scene.places
        ],
        stretch=np.percentile(
            np.concatenate([abs(each.stretch).ravel() for each in scene.surveys]), [0, 100]
        ),
    )


def _pairs(scene: Scene) -> list[dict[str, Any]]:
    posterior, suspects = scene.posterior, set(scene.suspects.tolist())
    return [
        {
            "row": pair + 1,
            "name": posterior.names[pair] if posterior.names else "",
            "source": _point(posterior.source[pair], posterior.space.bounds),
            "target": _point(posterior.target[pair], scene.views[0].box),
            "residual": math.hypot(*posterior.residuals[pair]),
            "chance": posterior.surprise[pair],
            "suspect": pair in suspects,
        }
        for pair in scene.worst_first[:MAX_ROWS].tolist()
    ]


def _point(point: Array, box: Array) -> str:
    """To about a hundred-thousandth of the box's side, however far off the origin is."""
    decimals = max(4 - math.floor(math.log10(np.ptp(box, axis=1).max())), 0)
    return ", ".join(f"{value:z.{decimals}f}" for value in point.tolist())


def _short(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e6 else f"{number:.3g}"
