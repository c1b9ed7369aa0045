"""Reproduce the paper: its figures as PNG files, and its tables as Markdown with ours beside them."""

import argparse
import re
import shutil
from pathlib import Path

from threadpoolctl import threadpool_limits

from mpicpab.parallel.ranks import Ranks
from mpicpab.plots.canvas import styled
from scripts.paper import figures, fits, timings
from scripts.scaling.workloads import cores

START, END = "<!-- tables -->", "<!-- end of tables -->"


def with_tables(page: str, tables: str) -> str:
    return re.sub(f"{START}.*{END}", lambda _: f"{START}\n{tables}\n{END}", page, flags=re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.paper", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/paper"), help="the folder to write in")
    parser.add_argument("--page", type=Path, help="also refresh this page: docs/paper.md")
    parser.add_argument(
        "--cores", type=int, default=cores(Ranks()), help="that mpirun can use (default: this machine's)"
    )
    parser.add_argument("--quick", action="store_true", help="short fits, and only the first table's timings")
    arguments = parser.parse_args()
    out, page = arguments.out, arguments.page
    if page and (
        arguments.quick or not page.is_file() or not re.search(f"(?s){START}.*{END}", page.read_text("utf-8"))
    ):
        parser.error(f"--page needs a full run, and a page with the lines {START} and {END}")

    out.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1), styled():
        runs = fits.run_all(arguments.quick)
        for name, figure in figures.all_of(runs).items():
            figure.savefig(out / f"{name}.png", dpi=100)
    tables = "\n\n".join([fits.table(runs), timings.tables(arguments.cores, arguments.quick)])
    (out / "tables.md").write_text(tables + "\n", "utf-8")
    if page:
        page.write_text(with_tables(page.read_text("utf-8"), tables), "utf-8")
        (page.parent / "images").mkdir(exist_ok=True)
        shutil.copy(out / "fits.png", page.parent / "images" / "paper-fits.png")
    print(f"{tables}\n\nwrote the figures and tables.md in {out}")


if __name__ == "__main__":
    main()
