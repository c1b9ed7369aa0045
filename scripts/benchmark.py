"""Run the benchmark. With no section named, it runs them all and writes docs/performance.md."""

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


def introduction() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("numba", "numpy", "scipy", "mpi4py"))
    return (
        "# Performance\n\n"
        'One command makes this page: `pip install ".[mpich,benchmark]"`, then `python -m scripts.benchmark`.\n'
        "Name a section (" + ", ".join(f"`{name}`" for name in SECTIONS) + ") to run it alone.\n\n"
        f"Hardware: {model[1] if model else platform.processor()}, {os.cpu_count()} cores. "
        f"Python {platform.python_version()}, {versions}.\n"
        "Each rank uses one thread. A time is the least of several runs, taken in turn with its peer's."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    parts = [section(name) for name in chosen or SECTIONS]
    if not chosen:
        (ROOT / "docs" / "performance.md").write_text("\n\n".join([introduction(), *parts]) + "\n")


if __name__ == "__main__":
    main()
