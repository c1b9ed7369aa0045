"""Write one self-contained HTML page that shows a fitted warp, and where it can be trusted."""

import argparse
from dataclasses import asdict, field, fields, make_dataclass
from typing import TYPE_CHECKING, Any

from mpicpab.command import Parser
from mpicpab.errors import InputError
from mpicpab.options import Options
from mpicpab.warping.options import PLACEMENT, WarpOptions

if TYPE_CHECKING:
    from mpicpab.parallel.job import Job

# Those of warp's options that say how to read an image, so that its flags carry over.
Reading: Any = make_dataclass(
    "Reading",
    [
        (each.name, each.type, field(default=each.default, metadata=each.metadata))
        for each in fields(WarpOptions)
        if each.name.removeprefix("out_") in (*PLACEMENT, "exif", "columns")
    ],
    bases=(Options,),
    frozen=True,
)


def work(arguments: argparse.Namespace, job: "Job") -> None:
    reading, images, out = asdict(Reading.from_flags(arguments)), arguments.images, arguments.out
    options = WarpOptions(**reading)
    if len(images) not in (0, 2):
        raise InputError(f"give the source's image and the target's, or neither, not {len(images)}")
    if not images:
        options.refuse("a report without images", *reading)
    if not out.lower().endswith((".html", ".htm")):
        raise InputError(f"the report is a web page, so its name ends in .html, unlike {out}")

    from mpicpab.io.arrays import split_dataset
    from mpicpab.io.output import check_output

    inputs = [split_dataset(path)[0] for path in (arguments.result, *images)]
    job.ranks.on_root(lambda: check_output(out, arguments.overwrite, inputs))

    from mpicpab.plots.page import write_report  # a second of imports, which a refusal need not wait for

    job.say(write_report(arguments.result, images, out, options, arguments.at, job))


def main() -> None:
    parser = Parser("report", __doc__, "the page (default: report.html)", "report.html")
    parser.add_argument("result", metavar="RESULT", help="what mpicpab.infer wrote")
    parser.add_argument(
        "images", nargs="*", metavar="IMAGE", help="the source's then the target's image, volume or series"
    )
    parser.add_argument(
        "--at",
        nargs=3,
        type=float,
        metavar=("X", "Y", "Z"),
        help="the point of the target that the slices of a volume share (default: amid the landmarks)",
    )
    Reading.add_flags(
        parser.add_argument_group("the images", "As for warp: INPUT is the source, the output the target.")
    )
    parser.run(work)


if __name__ == "__main__":
    main()
