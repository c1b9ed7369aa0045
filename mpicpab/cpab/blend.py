"""One output pixel as a weighted sum of input pixels, with its channels side by side in a vector register.

numba does not vectorise across channels, so the instructions are written here.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BATCH = 256  # columns of the tables of offsets and weights
_INDEX = ir.IntType(32)


def _blend(
    _: Any, pixels: Any, offsets: Any, weights: Any, out: Any, column: Any, first: Any, at: Any, sizes: Any
) -> Any:
    """Write the channels from `first` on, of the point in `column` of the tables, to out[at:].

    The flat tables `offsets` (into the flat `pixels`) and `weights` have a row for each axis and tap. `sizes`
    is four tuples, whose lengths count the axes, the taps, the channels read and the channels written.
    """
    ndim, taps, read, written = map(len, sizes)
    arrays, kind = (pixels, offsets, weights, out), pixels.dtype

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        column, first, at = values[4:7]
        source, offset, weight, target = (
            builder.gep(context.make_array(array)(context, builder, value).data, [start])
            for array, value, start in zip(arrays, values, (first, column, column, at), strict=False)
        )
        element, real = context.get_data_type(kind), context.get_data_type(weights.dtype)

        def total(axis: int, start: ir.Value) -> ir.Value:
            if axis < 0:
                found = builder.load(_as_vector(builder, start, element, read), align=1)
                return found if taps == 1 else _widened(builder, found, kind, real)
            result = None
            for row in range(axis * taps, (axis + 1) * taps):
                term = total(axis - 1, builder.gep(start, [_entry(builder, offset, row)]))
                if taps > 1:
                    factor = builder.insert_element(term.type(None), _entry(builder, weight, row), _INDEX(0))
                    term = builder.fmul(_picked(builder, factor, [0] * read), term)
                result = term if result is None else builder.fadd(result, term)
            return result

        result = total(ndim - 1, source)
        result = result if taps == 1 else _narrowed(builder, result, kind, element, overshoots=taps > 2)
        place = _as_vector(builder, target, element, written)
        builder.store(_picked(builder, result, list(range(written))), place, align=1)

    return types.void(*arrays, column, first, at, sizes), generate


blend: Any = intrinsic(_blend)


def _entry(builder: ir.IRBuilder, column: ir.Value, row: int) -> ir.Value:
    return builder.load(builder.gep(column, [_INDEX(row * BATCH)]))


def _as_vector(builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type, count: int) -> ir.Value:
    return builder.bitcast(pointer, ir.VectorType(element, count).as_pointer())


def _picked(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(lanes))


def _widened(builder: ir.IRBuilder, vector: ir.Value, kind: Any, real: ir.Type) -> ir.Value:
    wide = ir.VectorType(real, vector.type.count)
    if isinstance(kind, types.Float):
        return builder.fpext(vector, wide)
    return builder.sitofp(vector, wide) if kind.signed else builder.uitofp(vector, wide)


def _clamped(builder: ir.IRBuilder, vector: ir.Value, kind: Any) -> ir.Value:
    for sign, limit in ((">", kind.minval), ("<", np.floor(np.nextafter(kind.maxval + 1.0, 0)))):
        limits = vector.type([float(limit)] * vector.type.count)
        vector = builder.select(builder.fcmp_ordered(sign, vector, limits), vector, limits)
    return vector


def _narrowed(
    builder: ir.IRBuilder, vector: ir.Value, kind: Any, element: ir.Type, overshoots: bool
) -> ir.Value:
    """In the pixels' type: whole numbers are rounded, and held within its range."""
    count, real = vector.type.count, vector.type.element
    narrow = ir.VectorType(element, count)
    if isinstance(kind, types.Float):
        return builder.fptrunc(vector, narrow)
    if kind.bitwidth == 64:
        signature = ir.FunctionType(vector.type, [vector.type])
        rint = cgutils.get_or_insert_function(builder.module, signature, f"llvm.rint.v{count}f64")
        vector = _clamped(builder, builder.call(rint, [vector]), kind)
        return builder.fptosi(vector, narrow) if kind.signed else builder.fptoui(vector, narrow)
    # Adding a number with no bits to spare for a fraction leaves the rounded value in the lowest bits.
    bits, fraction = (32, 23) if real == ir.FloatType() else (64, 52)
    vector = _clamped(builder, vector, kind) if overshoots else vector
    vector = builder.fadd(vector, vector.type([1.5 * 2**fraction] * count))
    return builder.trunc(builder.bitcast(vector, ir.VectorType(ir.IntType(bits), count)), narrow)
