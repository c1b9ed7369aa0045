"""A few unlike tasks, shared among the ranks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from mpicpab.parallel.ranks import Ranks

T = TypeVar("T")


def dealt(ranks: Ranks, tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Every task's result, on every rank. One rank does each, so a task holds no collective."""
    with ranks.together():
        mine = [task() for task in tasks[ranks.rank :: ranks.size]]
    hands = ranks.objects(mine)
    return [hands[i % ranks.size][i // ranks.size] for i in range(len(tasks))]
