"""What the warp command can be asked."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpicpab.errors import InputError
from mpicpab.options import Options, finite, option, switch, whole

PLACEMENT = ("scale", "spacing", "origin")


def _per_axis(help: str, convert: Callable[[Any], Any], metavar: str) -> Any:
    """An option of one to three numbers, x first: 4, or 800x600, 800,600 or 800 600."""

    def convert_each(value: Any) -> tuple[Any, ...]:
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        return tuple(map(convert, re.split(r"[x, ]+", text.strip().lower())))

    return option(None, help, convert_each, nargs="+", metavar=metavar)


def _factor(value: Any) -> float:
    if not 1e-30 <= finite(value) <= 1e30:
        raise ValueError("must be from 1e-30 to 1e30")
    return float(value)


def _fill(value: Any) -> float:
    return math.nan if str(value).lower() == "nan" else finite(value)


@dataclass(frozen=True)
class WarpOptions(Options):
    inverse: bool = option(False, "take INPUT from the target's frame to the source's", switch)
    map: str | None = option(
        None,
        "write a map of the warp on the output's pixels, in place of the warped image",
        choices=("displacement", "sd", "jacobian"),
    )
    kind: str | None = option(
        None,
        "what a table or an array holds, where its shape misleads",
        choices=("points", "series", "image"),
    )
    columns: str | None = option(
        None,
        "a table's coordinates, or a series' position then values: labels, or numbers from 1",
        metavar="A,B",
    )
    noise: bool = option(False, "add the landmarks' noise to covariances and the sd map", switch)
    interpolation: str = option("linear", "use nearest for labels", choices=("nearest", "linear", "cubic"))
    fill: float | None = option(
        None, "the value off the image (default: 0; nan in a table)", _fill, metavar="V"
    )
    compress: bool | None = option(None, "whether a TIFF is compressed (default: as INPUT is)", switch)
    exif: str | None = option(
        None, "whether the landmarks are on a photo as its EXIF tag turns it", choices=("apply", "ignore")
    )
    like: str | None = option(None, "give the output this file's size and geometry", metavar="FILE")
    size: tuple[int, ...] | None = _per_axis("the output's pixels, x first, as 800x600", whole(1, 2**40), "N")
    scale: tuple[float, ...] | None = _per_axis(
        "INPUT's size over that of the thumbnail on which the landmarks are", _factor, "S"
    )
    spacing: tuple[float, ...] | None = _per_axis("INPUT's pixel size in the landmarks' units", _factor, "D")
    origin: tuple[float, ...] | None = _per_axis("where the centre of INPUT's first pixel is", finite, "X")
    out_scale: tuple[float, ...] | None = _per_axis("--scale for the output, if it differs", _factor, "S")
    out_spacing: tuple[float, ...] | None = _per_axis("--spacing for the output, if it differs", _factor, "D")
    out_origin: tuple[float, ...] | None = _per_axis("--origin for the output, if it differs", finite, "X")

    def __post_init__(self) -> None:
        super().__post_init__()
        for one, other in (("scale", "spacing"), ("out_scale", "out_spacing"), ("like", "size")):
            if getattr(self, one) and getattr(self, other):
                raise InputError(f"give --{one} or --{other}, not both".replace("_", "-"))

    def placement(self, ndim: int, output: bool = False) -> tuple[Any, Any, Any]:
        """The scale, spacing and origin of the input, or those given for the output alone."""
        scale, spacing, origin = (self.per_axis("out_" * output + name, ndim) for name in PLACEMENT)
        return scale, spacing, origin

    def per_axis(self, name: str, ndim: int) -> tuple[Any, ...] | None:
        values = getattr(self, name)
        if values is not None and len(values) not in (1, ndim):
            raise InputError(f"--{name.replace('_', '-')} has {len(values)} numbers, but the warp is {ndim}D")
        return values and values * (ndim // len(values))

    def refuse(self, what: str, *names: str) -> None:
        """An option that would be ignored is a mistake."""
        for name in names:
            if (value := getattr(self, name)) is not None and value is not False:
                raise InputError(f"--{name.replace('_', '-')} does not apply to {what}")
