"""A posterior in a few lines, in the user's units."""

import numpy as np

from mpicpab.arrays import Array
from mpicpab.inference.posterior import Posterior, levels
from mpicpab.inference.residuals import SUSPECT

_NAMED = 10


def facts(posterior: Posterior) -> dict[str, str]:
    """Labelled lines, for the terminal and the report."""
    known, space, options = posterior.diagnostics, posterior.space, posterior.options
    kinds = [f"{space.boundary} boundary"] + ["volume preserving"] * space.volume_preserving
    amplitude = _scale(posterior.amplitude, options["amplitude"])
    lines = {
        "pairs": f"{known['pairs']:,} in {space.ndim}D",
        "model": ", ".join([f"{grid(posterior)} cells", *kinds] + ["then an affine map"] * options["affine"]),
        "method": _method(posterior),
        "residual": _sizes(misses(posterior)),
        "noise": _scale(posterior.sigma, options["sigma"]) + f" along an axis, {options['noise']}",
        "prior": f"amplitude {amplitude}, length {posterior.length:.4g}",
    }
    if known["redundancy"] > 1:
        lines["pairs"] += f"; neighbours share their errors, so every {known['redundancy']:.3g} count as one"
    if "effective_sample_size" in known:
        lines["effective sample size"] = f"{known['effective_sample_size']:.0f}"
    if "r_hat" in known:
        lines["R-hat"] = f"{known['r_hat']:.3f}"
    if "log_evidence" in known:
        lines["log evidence"] = f"{known['log_evidence']:.2f}"
    if known.get("modes", 1) > 1:
        lines["modes"] = f"{known['modes']} were found, and the draws weigh them all"
    lines |= _doubtful_pairs(posterior) | _against_truth(posterior) | _held_out(posterior.validation)
    return lines | {
        "time": f"{posterior.timings['total']:.2f} s on {known['ranks']} rank{'s' * (known['ranks'] > 1)}"
    }


def summary(posterior: Posterior) -> str:
    lines = facts(posterior)
    return "\n".join(f"{label:<{max(map(len, lines))}}  {text}" for label, text in lines.items())


def grid(posterior: Posterior) -> str:
    return "x".join(map(str, posterior.space.cells))


def misses(posterior: Posterior) -> Array:
    """How far from each target the central map sends its source."""
    return np.linalg.norm(posterior.transform(posterior.source) - posterior.target, axis=1)


def suspects(posterior: Posterior) -> Array:
    """The pairs that disagree with the others, worst first. Chance alone names one in few fits."""
    order = np.argsort(posterior.surprise, kind="stable")
    return order[posterior.surprise[order] < min(SUSPECT, 0.2 / len(order))]


def mismatch(posterior: Posterior) -> str:
    """A warning if the source says almost nothing of where its target lies."""
    scatter = np.linalg.norm(posterior.target - np.median(posterior.target, axis=0), axis=1)
    if len(scatter) < 10 or np.median(np.linalg.norm(posterior.residuals, axis=1)) <= 0.5 * np.median(
        scatter
    ):
        return ""
    return "the pairs do not seem to correspond; are the rows of source and target in the same order?"


def label(posterior: Posterior, pair: int) -> str:
    if len(posterior.source) < posterior.diagnostics["pairs"]:
        return f"at ({', '.join(f'{value:g}' for value in posterior.source[pair])})"
    name = posterior.names[pair] if posterior.names else ""
    return f"row {pair + 1}" + f" ({name!r})" * (name not in ("", str(pair + 1)))


def _method(posterior: Posterior) -> str:
    known, method = posterior.diagnostics, posterior.options["method"]
    if not posterior.has_error_bars:
        return f"{method}: a point estimate, with no error bars" + f", as {known.get('doubt')}" * (
            "doubt" in known
        )
    if "approximation" in known:
        why = f", as {method} is out of reach at this size" * (method != "laplace")
        return f"the Laplace approximation{why}: {len(posterior.sigma):,} draws"
    return f"{method}: {len(posterior.sigma):,} draws"


def _sizes(distances: Array) -> str:
    return f"mean {distances.mean():.3g}, median {np.median(distances):.3g}, largest {distances.max():.3g}"


def _scale(draws: Array, fixed: float | None) -> str:
    return f"{draws.mean():.3g}" + (" (fixed)" if fixed else f" +/- {draws.std():.2g}" * bool(np.ptp(draws)))


def _doubtful_pairs(posterior: Posterior) -> dict[str, str]:
    lines, found = {"warning": text} if (text := mismatch(posterior)) else {}, suspects(posterior)
    if len(found):
        distance = np.linalg.norm(posterior.residuals, axis=1)
        named = [f"{label(posterior, pair)} is {distance[pair]:.3g} off" for pair in found[:_NAMED]]
        lines["suspect pairs"] = ", ".join(named) + f", and {len(found) - _NAMED} more" * (
            len(found) > _NAMED
        )
    for side, points in (("source", posterior.source), ("target", posterior.target)):
        order = np.lexsort(points.T)
        twins = np.flatnonzero((points[order[1:]] == points[order[:-1]]).all(axis=1))
        if 0 < len(twins) <= _NAMED:
            named = [" and ".join(label(posterior, pair) for pair in order[i : i + 2]) for i in twins]
            lines[f"duplicated {side}"] = "; ".join(named)
    return lines


def _against_truth(posterior: Posterior) -> dict[str, str]:
    if posterior.truth is None:
        return {}
    true = posterior.space.transform(posterior.truth, posterior.source)
    error = np.sqrt(np.mean(np.sum((posterior.transform(posterior.source) - true) ** 2, axis=1)))
    text = f"{error:.3g} (RMS)"
    if posterior.has_error_bars:
        some = slice(None, None, -(-len(true) // 512))
        covered = np.mean(levels(posterior.predict(posterior.source[some]), true[some]) < 0.9)
        text += f"; 90% regions hold {covered:.0%} of the true positions"
    return {"error from the truth": text}


def _held_out(validation: dict[str, Array]) -> dict[str, str]:
    if not validation:
        return {}
    lines = {
        "held-out error": _sizes(validation["error"]),
        "  of an affine fit": _sizes(validation["affine_error"]),
    }
    if not np.isnan(level := validation["level"]).any():
        lines["held-out coverage"] = (
            f"90% regions {np.mean(level < 0.9):.0%}, 50% regions {np.mean(level < 0.5):.0%}"
        )
    return lines
