"""Take points, an image, a volume or a series from the source's frame to the target's."""

import argparse
from typing import TYPE_CHECKING

from mpicpab.command import Parser
from mpicpab.errors import InputError
from mpicpab.warping.options import WarpOptions

if TYPE_CHECKING:
    from mpicpab.parallel.job import Job


def main() -> None:
    parser = Parser("warp", __doc__, "the file to write; its ending picks the format")
    parser.add_argument("result", metavar="RESULT", help="what mpicpab.infer wrote")
    parser.add_argument(
        "input", metavar="INPUT", help="a table, PNG, JPEG, TIFF, NIfTI, .npy or FILE.h5[:NAME]"
    )
    WarpOptions.add_flags(parser)

    def work(arguments: argparse.Namespace, job: "Job") -> None:
        if arguments.out is None:
            raise InputError("name the file to write with --out")
        options = WarpOptions.from_flags(arguments)

        from mpicpab.warping.files import warp_file

        job.say(
            warp_file(arguments.result, arguments.input, arguments.out, options, arguments.overwrite, job)
        )

    parser.run(work)


if __name__ == "__main__":
    main()
