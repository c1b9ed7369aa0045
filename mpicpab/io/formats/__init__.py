"""A module for each family of image files, with its `opened(path, ndim)` and its `Writer`."""
