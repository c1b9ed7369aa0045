"""Options declared once, as dataclass fields that serve the flag, the keyword and the result file."""

import argparse
import dataclasses
import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, Self

from mpicpab.errors import InputError


def option(default: Any, help: str, convert: Callable[[Any], Any] | None = None, **flag: Any) -> Any:
    """A field of an `Options` dataclass.

    `convert` checks a value, be it a flag's text or a keyword's object, and raises ValueError to refuse it.
    `flag` goes to argparse (`choices`, `metavar`, `nargs`). With `convert=switch` it is --name / --no-name.
    """
    return dataclasses.field(default=default, metadata={"help": help, "convert": convert, "flag": flag})


@dataclasses.dataclass(frozen=True)
class Options:
    """The base of every set of options. Values are converted and checked on construction."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None:
                object.__setattr__(self, field.name, field.default)
                continue
            convert, choices = field.metadata["convert"], field.metadata["flag"].get("choices")
            try:
                if choices and value not in choices:
                    raise ValueError(f"must be one of {', '.join(choices)}")
                object.__setattr__(self, field.name, convert(value) if convert else value)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"{field.name.replace('_', '-')} {error}, not {value!r}") from None

    @classmethod
    def add_flags(cls, parser: argparse._ActionsContainer) -> None:
        for field in dataclasses.fields(cls):
            flag: dict[str, Any] = dict(
                field.metadata["flag"], help=field.metadata["help"], default=field.default
            )
            if field.metadata["convert"] is switch:
                flag["action"] = argparse.BooleanOptionalAction
            elif field.default is not None:
                flag["help"] += f" (default: {field.default})"
            parser.add_argument(f"--{field.name.replace('_', '-')}", **flag)

    @classmethod
    def from_flags(cls, arguments: argparse.Namespace) -> Self:
        return cls(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(cls)})

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - set(names):
            raise InputError(f"there is no option {name!r}; the options are {', '.join(names)}")
        return cls(**keywords)


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("must be True or False")
    return bool(value)


def whole(low: int, high: int) -> Callable[[Any], int]:
    """A converter for whole numbers from `low` to `high`."""

    def convert(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
        except (TypeError, ValueError):
            number = low - 1
        if not low <= number <= high:
            raise ValueError(f"must be a whole number from {low} to {high:,}")
        return number

    return convert


def finite(value: Any) -> float:
    try:
        number = float(value) if isinstance(value, str | numbers.Real) else math.nan
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("must be a finite number")
    return number


def positive(value: Any) -> float:
    if finite(value) <= 0:
        raise ValueError("must be above zero")
    return float(value)
