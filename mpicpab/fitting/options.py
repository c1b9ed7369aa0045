"""The flags of `infer` that concern its files rather than the fit."""

from dataclasses import dataclass

from mpicpab.options import Options, option, positive, switch, whole


@dataclass(frozen=True)
class FileOptions(Options):
    columns: str | None = option(
        None, "the coordinates' columns, by label or from 1, such as X,Y", metavar="A,B"
    )
    uncertainty: str | None = option(None, "the column that says how unsure each pair is", metavar="COLUMN")
    first: int | None = option(None, "pair only the first N rows", whole(1, 10**9), metavar="N")
    dense: bool = option(False, "with no file, the paper's 512x512 pairs in place of its 16x16", switch)
    resume: bool = option(False, "carry on from the checkpoint beside the output, if there is one", switch)
    checkpoint_every: float = option(60.0, "time between checkpoints", positive, metavar="SECONDS")
