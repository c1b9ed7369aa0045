"""What the label of a column says."""

import re
import unicodedata

_SOURCE = {"source", "src", "moving", "mov", "mvg", "from", "before", "old"}
_TARGET = {"target", "tgt", "trg", "dst", "dest", "fixed", "fix", "ref", "reference", "to", "after", "new"}


def words(label: str) -> list[str]:
    """`sourceX_1 (px)` as source, x, 1, px."""
    label = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", label))
    return re.findall(r"[^\W\d_]+|\d+", label.lower())


def side(label: str) -> int:
    """-1 for a source's column, 1 for a target's, 0 if the label does not say."""
    return bool(_TARGET.intersection(words(label))) - bool(_SOURCE.intersection(words(label)))
