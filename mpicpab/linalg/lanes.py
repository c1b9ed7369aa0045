"""A row of a block of vectors as one SIMD value, so that one kernel serves a vector and a block.

LLVM does not vectorise across the columns of a sparse product by itself. A kernel takes `lanes`, a tuple
whose length, 1 or `LANES`, is known as it compiles. With one lane the values are plain floats, and loops
over rows vectorise as usual.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from mpicpab.arrays import Array

LANES = 16
_intrinsic: Any = intrinsic  # its annotations take the typing context for an argument of the call
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def padded(columns: int) -> int:
    """The width of the array that holds a block of `columns` vectors."""
    return 1 if columns == 1 else -(-columns // LANES) * LANES


def lanes_for(width: int) -> tuple[int, ...]:
    return (0,) * min(width, LANES)


def aligned_zeros(shape: tuple[int, ...]) -> Array:
    """An array that starts on a cache line, so that no row of a block straddles one more than it must."""
    size = int(np.prod(shape))
    room = np.zeros(size + 8)
    skip = -room.ctypes.data % 64 // 8
    return room[skip : skip + size].reshape(shape)


class _Row(types.Type):
    def __init__(self) -> None:
        super().__init__("mpicpab.Row")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: _Row) -> None:
        super().__init__(manager, row, _VECTOR)


def _value_type(lanes: Any) -> Any:
    return types.float64 if len(lanes) == 1 else _Row()


def _address(context: Any, builder: Any, block_type: Any, value_type: Any, arguments: Any) -> Any:
    block, row, column = arguments[:3]
    array = context.make_array(block_type)(context, builder, block)
    if value_type == types.float64:
        return builder.gep(array.data, [row])
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [offset]), _VECTOR.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_intrinsic
def load(typing: Any, block: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`block[row, column : column + len(lanes)]` of a C-contiguous block."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, block, _value_type(lanes), arguments), align=8)

    return _value_type(lanes)(block, types.uintp, types.uintp, lanes), emit


@_intrinsic
def store(typing: Any, block: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, block, value, arguments), align=8)

    return types.void(block, types.uintp, types.uintp, value), emit


@_intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching an element of a C-contiguous array, by its flat index. One past the end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, into every cache, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), [address, *hints])

    return types.void(array, types.uintp), emit


def _define(operation: Any, instruction: str) -> None:
    """Give rows an arithmetic operator. A float on the left stands for a row of copies of it."""

    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*(_spread(builder, a) for a in arguments), flags=["fast"])

        return right(left, right), emit

    @overload(operation, jit_options={"forceinline": True})
    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        return (lambda left, right: apply(left, right)) if isinstance(right, _Row) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
