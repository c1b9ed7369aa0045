"""A fitted warp applied to files: points, series, images, volumes, and maps of the warp itself."""
