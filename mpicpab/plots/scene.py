"""The numbers behind a report's figures. They all lie in the target's frame, as `warp --map` does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.posterior import Posterior
from mpicpab.inference.summary import suspects
from mpicpab.parallel.ranks import Ranks
from mpicpab.plots.advice import Place, next_landmarks
from mpicpab.plots.thumbnails import Thumbnail
from mpicpab.plots.views import View, views_of

MAX_DRAWS = 500  # enough for a standard deviation to 3%
MAX_MARKS = 500  # landmarks in a figure
ELLIPSES = 12  # along the longer side
_TAGGED = 10
_NODES = {1: (1201, 481), 2: (201, 49), 3: (121, 37)}  # along the longer side: of the map, of its errors
_MOST_ERROR_NODES = {1: 1201, 2: 145, 3: 73}


@dataclass(frozen=True, eq=False)
class Survey:
    """The central map on one view. Arrays start with the shape of the view's nodes."""

    view: View
    targets: Array
    sources: Array
    stretch: Array  # the Jacobian determinant
    # On fewer nodes, since each costs a flow of every draw. A point estimate has none.
    centres: Array
    covariance: Array

    @property
    def sd(self) -> Array:
        return np.sqrt(np.trace(self.covariance, axis1=-2, axis2=-1))


@dataclass(frozen=True, eq=False)
class Scene:
    posterior: Posterior
    surveys: list[Survey]
    images: Sequence[Thumbnail]  # the source's and the target's, or none
    places: list[Place]
    worst_first: Array  # the pairs, by their leave-one-out residuals
    suspects: Array

    @property
    def views(self) -> list[View]:
        return [survey.view for survey in self.surveys]

    @property
    def marked(self) -> Array:
        """The pairs that figures show: of very many, an even sample."""
        return np.arange(0, len(self.worst_first), math.ceil(len(self.worst_first) / MAX_MARKS))

    @property
    def all_marked(self) -> bool:
        """Whether the pairs are few enough to draw over an image or a map."""
        return self.posterior.diagnostics["pairs"] <= MAX_MARKS

    @property
    def has_rows(self) -> bool:
        """Whether the pairs are the user's rows, and not a sample of a dense field."""
        return len(self.worst_first) == self.posterior.diagnostics["pairs"]

    @property
    def tagged(self) -> Array:
        return self.suspects[:_TAGGED]

    @property
    def zoom(self) -> float:
        """The determinant of the affine part."""
        return float(np.linalg.det(self.posterior.central.matrix))

    @property
    def ellipse_magnification(self) -> float:
        sd = np.concatenate([survey.sd.ravel() for survey in self.surveys])
        return self._magnification(np.percentile(sd, 90), 0.3 / ELLIPSES)

    @property
    def residual_magnification(self) -> float:
        return self._magnification(np.median(np.linalg.norm(self.posterior.residuals, axis=1)), 0.03)

    def _magnification(self, length: float, share: float) -> float:
        """The largest round factor that keeps a length under a share of the views' side, and at least 1."""
        side = min((view.sides / view.shares).min() for view in self.views)
        most = max(share * side / max(length, 1e-9 * side), 1)
        power = 10 ** math.floor(math.log10(most))
        return max(digit * power for digit in (1, 2, 3, 5) if digit * power <= most)


def scene_of(
    posterior: Posterior,
    images: Sequence[Thumbnail] = (),
    at: Sequence[float] | None = None,
    ranks: Ranks | None = None,
) -> Scene:
    ranks, some = ranks or Ranks(), slice(None, None, math.ceil(len(posterior.sigma) / MAX_DRAWS))
    thinned = replace(posterior, draws=posterior.draws[some], sigma=posterior.sigma[some])
    views = views_of(posterior, images[1].box if images else None, at)
    return Scene(
        posterior,
        [_survey(thinned, view, ranks) for view in views],
        images,
        ranks.on_root(lambda: next_landmarks(thinned)) if posterior.has_error_bars else [],
        np.argsort(-np.linalg.norm(posterior.residuals, axis=1), kind="stable"),
        suspects(posterior),
    )


def _survey(posterior: Posterior, view: View, ranks: Ranks) -> Survey:
    ndim, (fine, coarse) = posterior.ndim, _NODES[posterior.ndim]
    targets = view.nodes(fine)
    sources = posterior.transform(targets.reshape(-1, ndim), inverse=True)
    stretch = np.linalg.det(posterior.jacobian(sources)).reshape(targets.shape[:-1])
    centres, covariance = np.empty((0, ndim)), np.empty((0, ndim, ndim))
    if posterior.has_error_bars:
        centres = view.nodes(np.clip(3 * max(posterior.space.cells) + 1, coarse, _MOST_ERROR_NODES[ndim]))
        points = centres.reshape(-1, ndim)
        with ranks.together():
            mine = posterior.moments(posterior.transform(points[ranks.slice(len(points))], inverse=True))[1]
        covariance = ranks.allgather(mine).reshape(*centres.shape, ndim)
    return Survey(view, targets, sources.reshape(targets.shape), stretch, centres, covariance)
