"""Held-out error and coverage by five folds, beside a least-squares affine map."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpicpab.arrays import Array
from mpicpab.errors import InputError
from mpicpab.inference.driver import State
from mpicpab.inference.posterior import Posterior, levels
from mpicpab.inference.problem import Problem, of_pairs
from mpicpab.parallel.streams import Streams

FOLDS = 5
COLUMNS = ("error", "affine_error", "level")


@dataclass(frozen=True, kw_only=True)
class Folds(State):
    table: Array  # a row of COLUMNS for each pair; `level` is that of the least region that holds its target
    fold: int = 0


class CrossValidation:
    """A pair's fold is its row modulo 5. Each fold repeats the whole fit, the choice of the model too."""

    name = "cross-validation"
    state = Folds

    def __init__(self, problem: Problem, fit: Callable[[Problem], Posterior]) -> None:
        self.fit, self.sample = fit, problem.pairs.sample
        try:
            self.problems = [
                of_pairs(problem.pairs.without(fold, FOLDS), problem.options) for fold in range(FOLDS)
            ]
        except InputError as error:
            raise InputError(f"cannot cross-validate with a fifth of the pairs held out: {error}") from None

    def start(self) -> Folds:
        return Folds(table=np.full((len(self.sample.rows), len(COLUMNS)), np.nan))

    def step(self, folds: Folds) -> Folds:
        held = self.sample.rows % FOLDS == folds.fold
        if held.any():
            folds.table[held] = self._score(self.fit(self.problems[folds.fold]), held)
        return replace(folds, fold=folds.fold + 1, done=folds.fold + 1 == FOLDS)

    def _score(self, posterior: Posterior, held: Array) -> Array:
        sample, test = self.sample, self.sample[held]
        design = np.column_stack([sample.source - sample.source.mean(axis=0), np.ones(len(held))])
        affine = design[held] @ np.linalg.lstsq(design[~held], sample.target[~held])[0]
        misses = np.linalg.norm(np.array([posterior.transform(test.source), affine]) - test.target, axis=-1)
        if not posterior.has_error_bars:
            return np.column_stack([*misses, np.full(len(test.rows), np.nan)])
        errors = posterior.noise.draw(Streams(0), "held out", slice(0, len(test.rows)), len(posterior.sigma))
        errors = errors * (posterior.sigma[:, None] / np.sqrt(test.weight))[..., None]
        return np.column_stack([*misses, levels(posterior.predict(test.source) + errors, test.target)])

    def describe(self, folds: Folds) -> str:
        return f"{folds.fold} of {FOLDS} folds"

    def outcome(self, folds: Folds) -> dict[str, Array]:
        return dict(zip(COLUMNS, folds.table.T, strict=True)) | {"row": self.sample.rows}
