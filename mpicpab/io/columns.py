"""Which columns of a table hold the coordinates, and which the names."""

import re

from mpicpab.errors import InputError
from mpicpab.io.labels import side, words
from mpicpab.io.tables import Table

_AXES = {"x": 0, "y": 1, "z": 2, "col": 0, "column": 0, "row": 1}
_SIDED = {axis + end[0]: [axis, end] for axis in "xyz" for end in ("source", "target")}  # xs, ys, xt, yt
# Words that mark a measure of a point, and not its place. Feret is one of ImageJ's.
_MEASURES = {"unc", "uncertainty", "err", "error", "sd", "std", "sigma", "var", "cov", "weight", "feret"}
_NAME_LABELS = ("name", "names", "label", "landmark", "point", "id")
_INDEX_LABELS = ("index", "idx", "no", "nr", "n", "unnamed 0", "")
_NAMES = _NAME_LABELS + _INDEX_LABELS


def labelled(table: Table, label: str) -> list[int]:
    """The columns with this label, whatever its case and punctuation."""
    return [i for i, other in enumerate(table.header or ()) if words(other) == words(label)]


def pick(header: list[str] | None, width: int, wanted: str, path: object) -> list[int]:
    """The columns that the user lists, by label or by number from 1."""
    labels = [words(label) for label in header or ()]
    picked = []
    for item in map(str.strip, wanted.split(",")):
        start = words(item)
        found = [i for i, label in enumerate(labels) if label == start]
        found = found or [i for i, label in enumerate(labels) if label[: len(start)] == start]
        if item.isdecimal():
            found = [int(item) - 1] if 1 <= int(item) <= width else []
        if len(found) != 1 or not item:
            known = f"one of {', '.join(map(repr, header))}, or " if header else ""
            raise InputError(f"{path} has no single column {item!r}; give {known}a number from 1 to {width}")
        picked += found
    if len(set(picked)) < len(picked):
        raise InputError(f"the columns {wanted!r} list one column twice")
    return picked


def coordinates(table: Table, sets: int, ndim: int | None = None, skip: int | None = None) -> list[int]:
    """The columns of `sets` sets of points, x first and source first, leaving out column `skip`."""
    candidates = [i for i in places(table) if i != skip]
    if not candidates:
        raise InputError(f"{table.path} has no columns of numbers")
    groups = _axis_groups(table, candidates) if table.header else []
    if groups and ndim != 1:
        found = [i for group in groups for i in group] if len(groups) == sets else []
        if len({len(group) for group in groups}) > 1 or _spans_slices(table, groups[0]):
            found = []
    elif table.header:
        found = _by_side(table.header, candidates) if sets == 2 else candidates
        if _array_axes([table.header[i] for i in found]):
            found = found[::-1]
    else:
        found = _without_index(table, candidates, sets, ndim)
    if len(found) not in [sets * n for n in ([ndim] if ndim else [1, 2, 3])]:
        what = "a source's and a target's" if sets == 2 else f"one set of {f'{ndim}D ' if ndim else ''}"
        hint = "give the target's file too, or " if sets == 2 and len(candidates) < 4 else ""
        raise InputError(
            f"{table.path}: cannot tell which of the columns {', '.join(map(table.label, candidates))} "
            f"are {what.strip()} coordinates; {hint}list them with --columns"
        )
    return found


def unindexed(table: Table) -> list[int]:
    """The numeric columns, less those labelled as an index."""
    return [i for i in table.numeric if not table.header or " ".join(words(table.header[i])) not in _NAMES]


def places(table: Table) -> list[int]:
    """The numeric columns, less those labelled as an index or as a measure such as an uncertainty."""
    return [i for i in unindexed(table) if _MEASURES.isdisjoint(words(table.label(i)))]


def _axis_groups(table: Table, candidates: list[int]) -> list[list[int]]:
    """Sets of columns whose labels differ only in x, y and z, with the source's set first."""
    groups: dict[tuple[str, ...], dict[int, int]] = {}
    labels = [words(label) for label in table.header or ()]
    if ["x"] not in labels:  # ImageJ's centres of mass
        labels = [[label[0][0]] if label in (["xm"], ["ym"]) else label for label in labels]
    labels = [_SIDED.get("".join(label), label) for label in labels]
    for i, label in enumerate(labels):
        axes = [word for word in label if word in _AXES]
        if len(axes) == 1 and (i in candidates or (i not in table.numeric and _MEASURES.isdisjoint(label))):
            key = tuple(word for word in label if word not in _AXES)
            while _AXES[axes[0]] in groups.setdefault(key, {}):  # x, y, x, y
                key += ("again",)
            groups[key][_AXES[axes[0]]] = i
    whole = {key: axes for key, axes in groups.items() if set(axes) in ({0, 1}, {0, 1, 2})}
    if not whole and any(1 in axes or 2 in axes for axes in groups.values()):
        found = ", ".join(table.label(i) for axes in groups.values() for i in axes.values())
        raise InputError(f"{table.path}: the columns {found} lack an x or a y; list them all with --columns")
    order = sorted(whole, key=lambda key: (side(" ".join(key)), [word for word in key if word.isdecimal()]))
    return [[whole[key][axis] for axis in sorted(whole[key])] for key in order]


def _array_axes(header: list[str]) -> bool:
    """napari and scikit-image list z, y, x, from 0. MATLAB's centroids count from 1, and are x first."""
    labels = list(map(words, header))
    stem = "centroid" if ["centroid", "0"] in labels else "axis"
    return all(label[:1] == [stem] for label in labels)


def _by_side(header: list[str], candidates: list[int]) -> list[int]:
    """The source's columns, then the target's, as far as the labels say which those are."""
    source, target = ([i for i in candidates if side(header[i]) == which] for which in (-1, 1))
    if source and len(source) == len(target):
        return source + target
    return sorted(candidates, key=lambda i: side(header[i]))


def _spans_slices(table: Table, group: list[int]) -> bool:
    """ImageJ gives the depth of a point in a stack as a slice, of unknown thickness."""
    return len(group) == 2 and any(len(set(table.column(i))) > 1 for i in labelled(table, "slice"))


def _without_index(table: Table, candidates: list[int], sets: int, ndim: int | None) -> list[int]:
    """With no header, a first column of small, distinct whole numbers counts the rows."""
    if candidates[0] or not _counts_rows(table.column(0)):
        return candidates
    if ndim:
        return candidates[len(candidates) > sets * ndim :]
    if sets == 2:
        return candidates[len(candidates) % 2 :]
    return [] if len(candidates) == 2 else candidates[len(candidates) > 2 :]


def _counts_rows(cells: list[str]) -> bool:
    whole = all(re.fullmatch(r"\d{1,9}([.,]0*)?", cell) for cell in cells)
    values = {int(re.split("[.,]", cell)[0]) for cell in cells} if whole else set()
    return len(values) == len(cells) and (
        max(values) <= 2 * len(cells) or max(values) - min(values) < len(cells)
    )


def names(table: Table, taken: list[int]) -> list[str] | None:
    """The column that best names the rows: one that tells them apart, and words before an index."""
    free = [i for i in range(len(table.rows[0])) if i not in taken]
    named = [i for label in _NAMES for i in labelled(table, label) if i in free]
    text = [i for i in free if i not in table.numeric and i < max(taken)]
    index = [0] if not table.header and 0 in free and _counts_rows(table.column(0)) else []
    columns = [table.column(i) for i in sorted(named + text + index, key=table.numeric.__contains__)]
    distinct = [column for column in columns if len(set(column)) == len(column)]
    return next((column for column in distinct + columns if any(column)), None)
