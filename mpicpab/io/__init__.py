"""Landmark, image, matrix, result and checkpoint files."""

import os

PathLike = str | os.PathLike[str]
