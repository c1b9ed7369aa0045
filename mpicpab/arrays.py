"""The array type, and the check that users' arrays pass on their way in."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpicpab.errors import InputError

Array = NDArray[Any]


def real_array(values: ArrayLike, name: str) -> Array:
    """`values` as contiguous float64 with NaN for any that are masked, or an error that calls them `name`."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        array = np.asarray(array, dtype=np.float64, order="C")
        masked = hasattr(values, "filled")  # asking numpy.ma would import it
        return np.where(np.ma.getmaskarray(np.asanyarray(values)), np.nan, array) if masked else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers: {error}") from None
