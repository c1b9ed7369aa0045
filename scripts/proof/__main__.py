"""Print the largest z-score of each check. The exit status is 1 if one fails, or if a control passes."""

import sys
from collections.abc import Iterator

import numpy as np

from mpicpab.arrays import Array
from scripts.proof import agreement, calibration, modes, quadrature

LIMIT = 4.5  # several hundred z-scores are taken, so chance alone passes this about once in 300 runs


def checks() -> Iterator[tuple[str, Array, bool]]:
    """What was checked, its z-scores, and whether it is a negative control."""
    for name, (case, nodes) in quadrature.CASES.items():
        for method in ("smc", "laplace"):
            scores = quadrature.against_quadrature(case, nodes, runs=50, method=method, particles=4000)
            yield f"{method} against quadrature: {name}", np.hstack([*scores.values()]), method != "smc"
    for name, task in (("the paper's", agreement.the_papers()), ("a dozen", agreement.a_dozen_landmarks())):
        usual = agreement.run(task, particles=10_000)
        for other, options in (
            ("smc from the prior", {"start": "prior", "particles": 10_000}),
            ("metropolis", {"method": "metropolis", "iterations": 400_000}),
        ):
            yield (
                f"smc against {other}: {name} pairs",
                agreement.disagreement(usual, agreement.run(task, **options)),
                False,
            )
    for method, sampler in (("smc", calibration.smc_draws), ("the cloud of pf", calibration.pf_cloud)):
        for name, scores in calibration.calibrate(sampler, truths=2000).items():
            yield f"{method} over 2,000 truths: {name}", scores, method != "smc"
    for name, split in modes.SPLITS.items():
        yield f"the shares of two modes: {name}", np.array(modes.proportion(split(), runs=30)[1]), False


def main() -> int:
    print("| Check | Largest z-score | Verdict |\n|---|---|---|")
    failures = 0
    for name, scores, control in checks():
        worst = np.abs(scores).max()
        right = (worst > LIMIT) == control
        failures += not right
        verdict = "**wrong**" if not right else "a control: fails, as it must" if control else "passes"
        print(f"| {name} | {worst:.1f} | {verdict} |", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
