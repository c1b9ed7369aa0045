"""Checkpoints: the states of a fit's stages, which any number of ranks can take up again."""

import json
import time
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from mpicpab.errors import InputError, Stopped
from mpicpab.inference.driver import S, State
from mpicpab.inference.problem import Problem
from mpicpab.io.output import read_hdf5, write_hdf5
from mpicpab.parallel.ranks import Ranks

VERSION = 1
_GLANCE = 0.05  # seconds; quicker steps share one look at the clock and the signals, which is a collective


def checkpoint_of(result: Path) -> Path:
    return result.with_name(f"{result.name}.checkpoint")


class Checkpoint:
    """Saves every `interval` seconds. Once `signals` has an entry on any rank, it saves and stops."""

    def __init__(
        self, path: Path, problem: Problem, ranks: Ranks, interval: float, signals: list[int]
    ) -> None:
        self.path, self.problem, self.ranks, self.interval, self.signals = (
            path,
            problem,
            ranks,
            interval,
            signals,
        )
        self._stored: dict[str, dict[str, Any]] = {}
        self._saved = self._looked = time.monotonic()
        self._stages: list[str] = []
        self._stride = self._countdown = 1

    def resume(self) -> None:
        with self.ranks.together(), read_hdf5(self.path, "checkpoint", VERSION) as file:
            if difference := self.problem.difference(file.attrs["digest"], json.loads(file["options"][()])):
                raise InputError(
                    f"cannot resume from {self.path}: {difference}. "
                    "To start afresh, delete it or choose another output"
                )
            for key, group in file["stages"].items():
                self._stored[key] = {name: value.item() for name, value in group.attrs.items()}
                for name, dataset in group.items():
                    rows = self.ranks.slice(len(dataset)) if dataset.attrs["owned"] else slice(None)
                    self._stored[key][name] = dataset[rows]

    def restore(self, key: str, kind: type[S]) -> S | None:
        return kind(**self._stored.pop(key)) if key in self._stored else None

    def offer(self, states: dict[str, State]) -> None:
        self._countdown -= 1
        if self._countdown > 0 and list(states) == self._stages:
            return
        now = time.monotonic()
        stop, age, lapse = self.ranks.max([len(self.signals), now - self._saved, now - self._looked])
        self._stride = 2 * self._stride if lapse < _GLANCE and list(states) == self._stages else 1
        self._countdown, self._stages, self._looked = self._stride, list(states), now
        if stop or age >= self.interval:
            self._save(states)
            self._saved = time.monotonic()
        if stop:
            raise Stopped(f"stopped by a signal; add --resume to carry on from {self.path}")

    def _save(self, states: dict[str, State]) -> None:
        whole = {
            key: {field.name: getattr(state, field.name) for field in fields(state)}
            for key, state in states.items()
        }
        for key, state in states.items():
            whole[key] |= {name: self.ranks.gather(whole[key][name]) for name in state.OWNED}
        with self.ranks.together():
            if self.ranks.is_root:
                self._write(whole, states)

    def _write(self, whole: dict[str, dict[str, Any]], states: dict[str, State]) -> None:
        with write_hdf5(self.path, "checkpoint", VERSION) as file:
            file.attrs["digest"], file["options"] = self.problem.digest, json.dumps(self.problem.settings)
            for key, values in whole.items():
                group = file.create_group(f"stages/{key}")
                for name, value in values.items():
                    if np.ndim(value):
                        group.create_dataset(name, data=value).attrs["owned"] = name in states[key].OWNED
                    else:
                        group.attrs[name] = value
