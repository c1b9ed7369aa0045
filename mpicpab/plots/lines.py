"""The panels of a 1D report, under the same names as those of `planes`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mpicpab.arrays import Array
from mpicpab.plots.canvas import ACCENT, ALARM, INK, SOURCE, TARGET, dots, strokes, tag
from mpicpab.plots.scene import Scene, Survey
from mpicpab.plots.views import View

RADIUS = 1.645  # of the interval that holds 90% of a Gaussian


def frame(axes: Axes, view: View) -> None:
    axes.set(xlim=view.limits[0], xlabel="position in the target")


def before(axes: Axes, scene: Scene, survey: Survey) -> None:
    view = survey.view.holding((scene.images[0].box if scene.images else scene.posterior.space.bounds).T)
    _overlay(axes, scene, view, lambda points, inverse=False: points)
    frame(axes, view)
    axes.set(xlabel="position")


def after(axes: Axes, scene: Scene, survey: Survey) -> None:
    _overlay(axes, scene, survey.view, scene.posterior.transform)


def _overlay(axes: Axes, scene: Scene, view: View, transform: Any) -> None:
    """The source above and the target below, with a line for each pair."""
    posterior, pairs = scene.posterior, scene.marked
    ends = np.ones((len(pairs), 2, 2)) * [[1], [0]]
    ends[..., 0] = np.hstack([transform(posterior.source[pairs]), posterior.target[pairs]])
    strokes(axes, ends, INK, 0.5)
    dots(axes, ends[:, 0], SOURCE)
    dots(axes, ends[:, 1], TARGET)
    axes.set_yticks([0, 1], ["target", "source"])
    nodes = view.nodes(2400)
    for image, points, colour in zip(
        scene.images, (transform(nodes, inverse=True), nodes), (SOURCE, TARGET), strict=False
    ):
        heights = np.where(image.raster.holds(points), 1.3 + image.at(points) / 64, np.nan)
        axes.plot(nodes, heights, color=colour, linewidth=0.8)


def grid(axes: Axes, scene: Scene, survey: Survey) -> None:
    axes.plot(survey.targets, survey.targets - survey.sources, color=ACCENT)
    axes.set(ylabel="target - source", ylim=axes.get_ylim())
    _landmarks(axes, scene, scene.marked, (scene.posterior.target - scene.posterior.source)[scene.marked])


def jacobian(axes: Axes, scene: Scene, survey: Survey) -> None:
    axes.plot(survey.targets, abs(survey.stretch), color=ACCENT)
    axes.axhline(abs(scene.zoom), color=INK, linewidth=0.6)
    axes.set(ylabel="stretch", ylim=(0, 1.1 * abs(survey.stretch).max()))


def uncertainty(axes: Axes, scene: Scene, survey: Survey) -> None:
    centres = survey.centres[:, 0]
    axes.plot(centres, survey.sd, color=INK)
    axes.set(ylabel="standard deviation", ylim=(0, 1.05 * survey.sd.max() or None))
    for letter, place in zip("ABC", scene.places, strict=False):
        point = np.r_[place.target, np.interp(place.target, centres, survey.sd)]
        dots(axes, point[None], ACCENT, 13, marker="*", markeredgewidth=0.7)
        tag(axes, letter, point, ACCENT)


def ellipses(axes: Axes, scene: Scene, survey: Survey) -> None:
    posterior, pairs, half = scene.posterior, scene.marked, RADIUS * survey.sd
    axes.fill_between(survey.centres[:, 0], -half, half, color=ACCENT, alpha=0.3, linewidth=0)
    misses = posterior.target[pairs] - posterior.transform(posterior.source[pairs])
    _landmarks(axes, scene, pairs, misses)
    # Far from the landmarks the band is so wide that it would hide its width among them.
    reach = max(3 * np.median(half), 1.5 * np.percentile(abs(misses), 95)) or 1
    axes.set(ylabel="from the central map", ylim=(-reach, reach))


def residuals(axes: Axes, scene: Scene, survey: Survey) -> None:
    posterior, doubted = scene.posterior, scene.tagged
    axes.axhline(0, color=INK, linewidth=0.6)
    axes.set(ylabel="residual", ymargin=0.15)
    _landmarks(axes, scene, scene.marked, posterior.residuals[scene.marked])
    _landmarks(axes, scene, doubted, posterior.residuals[doubted], ALARM)
    for pair in doubted if scene.has_rows else ():
        tag(axes, str(pair + 1), np.r_[posterior.target[pair], posterior.residuals[pair]], ALARM)


def _landmarks(axes: Axes, scene: Scene, pairs: Array, heights: Array, colour: str = INK) -> None:
    dots(axes, np.hstack([scene.posterior.target[pairs], heights]), colour)
