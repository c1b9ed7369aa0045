"""Checkpoints: the states of a fit's stages, which any number of ranks can take up again."""

import json
import shlex
import time
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpicpab.errors import InputError, Stopped
from mpicpab.inference.driver import S, State
from mpicpab.inference.problem import Problem
from mpicpab.io.output import read_hdf5, remove_abandoned, write_hdf5
from mpicpab.parallel.ranks import Ranks

VERSION = 1
# Looking at the clock and the signals is a collective, so steps quicker than _QUICK seconds share a look.
_QUICK, _STRIDE = 0.005, 8


def checkpoint_of(result: Path) -> Path:
    return result.with_name(f"{result.name}.checkpoint")


class Checkpoint:
    """Saves every `interval` seconds. Once `signals` has an entry on any rank, it saves and stops."""

    def __init__(
        self, result: Path, problem: Problem, ranks: Ranks, interval: float, signals: list[int]
    ) -> None:
        self.result, self.path, self.problem = result, checkpoint_of(result), problem
        self.ranks, self.interval, self.signals = ranks, interval, signals
        self._stored: dict[str, dict[str, Any]] = {}
        self._saved = self._looked = time.monotonic()
        self._stages: list[str] = []
        self._stride = self._countdown = 1

    def resume(self) -> None:
        with self.ranks.together(), read_hdf5(self.path, "checkpoint", VERSION) as file:
            if difference := self._difference(file):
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
        try:
            return kind(**self._stored.pop(key)) if key in self._stored else None
        except TypeError:
            raise InputError(f"cannot resume from {self.path}: another version of mpicpab wrote it") from None

    def remove(self) -> None:
        """Once the result is safe. A checkpoint of other data or options stays."""
        remove_abandoned(self.path)
        with suppress(InputError), read_hdf5(self.path, "checkpoint", VERSION) as file:
            if not self._difference(file):
                self.path.unlink()

    def offer(self, states: dict[str, State]) -> None:
        self._countdown -= 1
        if self._countdown > 0 and list(states) == self._stages:
            return
        now = time.monotonic()
        stop, age, lapse = self.ranks.max([len(self.signals), now - self._saved, now - self._looked])
        self._stride = _STRIDE if lapse < _QUICK * self._stride and list(states) == self._stages else 1
        self._countdown, self._stages, self._looked = self._stride, list(states), now
        if stop or age >= self.interval:
            self._save(states)
            self._saved = time.monotonic()
        if stop:
            flags = shlex.join(["--resume", "--out", str(self.result)])
            raise Stopped(f"stopped by a signal, with a checkpoint; to carry on, run it again with {flags}")

    def _difference(self, file: h5py.File) -> str:
        return self.problem.difference(file.attrs["digest"], json.loads(file["options"][()]))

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
