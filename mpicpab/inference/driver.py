"""One loop for every stage of every method: step, show progress, and let a keeper save the state."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from mpicpab.parallel.ranks import Ranks


@dataclass(frozen=True, kw_only=True)
class State:
    """All that a stage needs to go on: numbers and arrays, alike on every rank but for those in OWNED."""

    OWNED: ClassVar[tuple[str, ...]] = ()  # arrays of which each rank holds its slice of the rows
    done: bool = False


S = TypeVar("S", bound=State)


class Stage(Protocol[S]):
    name: str
    state: type[S]

    def start(self) -> S: ...

    def step(self, state: S) -> S: ...

    def describe(self, state: S) -> str: ...


class Keeper(Protocol):
    def restore(self, key: str, kind: type[S]) -> S | None: ...

    def offer(self, states: dict[str, State]) -> None:
        """Every rank calls this after every step. It may save the states, and may raise Stopped."""


class Driver:
    def __init__(
        self, ranks: Ranks, progress: Callable[[str], None] | None = None, keeper: Keeper | None = None
    ) -> None:
        self.ranks, self.progress, self.keeper = ranks, progress, keeper
        self.timings: dict[str, float] = {}
        self._states: dict[str, State] = {}
        self._within = ""  # a step may run stages of its own, whose states end with it

    def run(self, stage: Stage[S]) -> S:
        outer, began = self._within, time.perf_counter()
        key = outer + stage.name
        state = (self.keeper and self.keeper.restore(key, stage.state)) or stage.start()
        self._states[key] = state
        while not state.done:
            self._within = f"{key}: "
            state = stage.step(state)
            self._states = {
                name: kept for name, kept in self._states.items() if not name.startswith(self._within)
            }
            self._within, self._states[key] = outer, state
            if self.progress:
                self.progress(f"{key}: {stage.describe(state)}")
            if self.keeper:
                self.keeper.offer(self._states)
        if not outer:
            self.timings[stage.name] = time.perf_counter() - began
        return state
