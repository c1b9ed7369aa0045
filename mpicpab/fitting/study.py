"""Many pairs of files in one job: each rank fits its share alone."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from mpicpab.errors import Failure, InputError, Stopped
from mpicpab.fitting.options import FileOptions
from mpicpab.fitting.single import fit_files
from mpicpab.inference.options import FitOptions
from mpicpab.inference.posterior import Posterior
from mpicpab.inference.summary import grid, misses, suspects
from mpicpab.io.output import atomic, check_output
from mpicpab.io.spreadsheet import write_table
from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks

_HELD_OUT = ("held_out_error", "held_out_affine_error", "coverage_90")
_FIT = ("pairs", "cells", "mean_residual", "noise", "suspect_rows", "effective_sample_size", "log_evidence")
HEADER = ("source", "target", "result", "status", *_FIT, *_HELD_OUT, "seconds")
Row = dict[str, object]


def fit_study(
    study: list[tuple[Path, Path]],
    folder: Path,
    overwrite: bool,
    files: FileOptions,
    options: FitOptions,
    job: Job,
) -> None:
    ranks, table, names = job.ranks, folder / "summary.csv", result_names(study)
    ranks.on_root(lambda: _prepare(folder, table, overwrite))
    alone = Job(Ranks(), quiet=True, signals=job.signals, silent=True)
    files = replace(files, resume=files.resume or not overwrite)
    rows: dict[int, Row] = {}
    with job.stopping_in_order():
        for i in range(ranks.rank, len(study), ranks.size):
            rows[i] = {"source": str(study[i][0]), "target": str(study[i][1]), "status": "not reached"}
            if not job.signals:
                job.progress(f"pair {i + 1} of {len(study)}")
                rows[i] |= _fit(study[i], folder / names[i], overwrite, files, options, alone)
        ranks.rest()
        ordered = [row for _, row in sorted(item for part in ranks.objects(rows) for item in part.items())]
        ranks.on_root(lambda: _write(table, ordered))

    failed = [(i, row) for i, row in enumerate(ordered) if str(row["status"]).startswith("error")]
    for i, row in failed:
        job.say(f"pair {i + 1}: {row['status']}")
    done = sum("result" in row for row in ordered)
    job.say(f"{done} of {len(study)} pairs are fitted; see {table}")
    if done + len(failed) < len(study):
        raise Stopped("stopped by a signal; to carry on, run it again with --resume")
    if failed:
        raise InputError(f"{len(failed)} of {len(study)} pairs could not be fitted; {table} gives the causes")


def result_names(study: list[tuple[Path, Path]]) -> list[str]:
    """Each pair's result is named after its files, so that rows can be added to the table or sorted."""
    paths = [[Path(os.path.abspath(path)) for path in pair] for pair in study]  # the same from any folder
    folders = [[f"{path.parent.name}-{path.stem}"[-100:] for path in pair] for pair in paths]
    names = [re.sub(r"[^\w.-]", "_", "__".join(pair), flags=re.ASCII).lstrip(".-") for pair in folders]
    seen: Counter[str] = Counter()
    for i, name in enumerate(names):
        seen[name.lower()] += 1
        names[i] = f"{name}.h5" if seen[name.lower()] == 1 else f"{name}+{seen[name.lower()]}.h5"
    return names


def _prepare(folder: Path, table: Path, overwrite: bool) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"a table of pairs needs a folder as its output, and {folder} cannot be: {error.strerror}"
        ) from None
    ours = table.is_file() and table.read_bytes().startswith(",".join(HEADER).encode() + b"\r\n")
    check_output(table, overwrite or ours)


def _fit(
    pair: tuple[Path, Path], out: Path, overwrite: bool, files: FileOptions, options: FitOptions, job: Job
) -> Row:
    try:
        posterior = fit_files(list(map(str, pair)), out, overwrite, files, options, job)
        assert posterior
        return {"result": out.name} | _figures(posterior)
    except Stopped:
        return {"status": "stopped"}
    except Exception as error:  # whatever one pair meets, the hundreds of others go on
        cause = str(error) if isinstance(error, Failure) else repr(error)
        # In a study that flag would cut every pair short.
        return {
            "status": "error: " + re.sub(r"pass --first \d+", "delete the rest from the longer file", cause)
        }


def _figures(posterior: Posterior) -> Row:
    known, validation = posterior.diagnostics, posterior.validation
    row: Row = {
        name: known[name] for name in ("pairs", "effective_sample_size", "log_evidence") if name in known
    }
    row["status"] = f"no error bars: {known['doubt']}" if "doubt" in known else "done"
    row |= {
        "cells": grid(posterior),
        "mean_residual": misses(posterior).mean(),
        "noise": posterior.sigma.mean(),
    }
    row |= {
        "suspect_rows": " ".join(map(str, suspects(posterior) + 1)),
        "seconds": posterior.timings["total"],
    }
    if validation:
        row["held_out_error"] = validation["error"].mean()
        row["held_out_affine_error"] = validation["affine_error"].mean()
        if not np.isnan(validation["level"]).any():
            row["coverage_90"] = np.mean(validation["level"] < 0.9)
    return {name: float(f"{value:.6g}") if isinstance(value, float) else value for name, value in row.items()}


def _write(table: Path, rows: list[Row]) -> None:
    with atomic(table) as partial:
        write_table(partial, HEADER, ([row.get(name, "") for name in HEADER] for row in rows))
