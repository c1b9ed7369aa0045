"""What a method hands back."""

from dataclasses import dataclass, field
from typing import Any

from mpicpab.arrays import Array


@dataclass(frozen=True)
class Outcome:
    """`draws` are this rank's rows of parameters, sigma and amplitude; a point estimate has none."""

    best: Array
    draws: Array | None = None
    chains: int = 1
    diagnostics: dict[str, Any] = field(default_factory=dict)
    traces: dict[str, Array] = field(default_factory=dict)
