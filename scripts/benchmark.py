"""Run the benchmark. It writes each section that it runs into docs/performance.md; by default, all."""

import argparse
import os
import platform
import re
from importlib import import_module, metadata
from pathlib import Path

from scripts.benchmarks.harness import ROOT, Row

SECTIONS = ("kernel", "inference", "warp", "solver", "resampling", "commands")
HEADER = "| Work | mpicpab | Beside | Figure | Error | Goal |\n|---|---|---|---|---|---|"


def line(row: Row) -> str:
    verdict = "" if row.met is None else ": met" if row.met else ": **short**"
    return f"| {row.work} | {row.ours} | {row.beside} | {row.figure} | {row.error} | {row.goal}{verdict} |"


def section(name: str) -> str:
    module = import_module(f"scripts.benchmarks.{name}")
    title, _, method = module.__doc__.strip().partition("\n")
    lines = [f"## {title.rstrip('.')}\n\n{method.strip()}\n\n{HEADER}"]
    print(lines[0], flush=True)
    for row in module.rows():
        lines.append(line(row))
        print(lines[-1], flush=True)
    return "\n".join(lines)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("numba", "numpy", "scipy", "mpi4py"))
    return (
        f"Hardware: {model[1] if model else platform.processor()}, {os.cpu_count()} cores. "
        f"Python {platform.python_version()}, {versions}."
    )


def introduction() -> str:
    return (
        "# Performance\n\n"
        'One command makes this page: `pip install ".[mpich,benchmark]"`, then\n'
        "`python -m scripts.benchmark`. Name a section to run and rewrite it alone:\n"
        f"{', '.join(f'`{name}`' for name in SECTIONS)}.\n\n{hardware()}\n"
        "Each rank uses one thread. A time is the least of several runs, taken in turn with its peer's."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    page = ROOT / "docs" / "performance.md"
    for name in chosen or SECTIONS:
        fresh = section(name)
        old = re.split(r"\n\n(?=## )", page.read_text().strip())[1:] if page.exists() else []
        parts = {part.partition("\n")[0]: part for part in [*old, fresh]}
        page.write_text("\n\n".join([introduction(), *parts.values()]) + "\n")


if __name__ == "__main__":
    main()
