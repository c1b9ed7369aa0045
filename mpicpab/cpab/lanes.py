"""Explicit SIMD for numba: arithmetic on `Lanes` emits LLVM vector instructions.

A `@traced` function is ordinary Python that runs once, while its caller compiles. Loops over axes and
NumPy object arrays unroll, so one text serves every dimension. LLVM maps the vectors onto the registers
that the CPU has. No instruction assumes finite numbers, and no lane depends on its neighbours.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpicpab.arrays import Array

WIDTH = 16  # the most lanes on any CPU, which tables allow for
DOUBLE, SINGLE, INDEX = ir.DoubleType(), ir.FloatType(), ir.IntType(32)


class Trace:
    """Where instructions go, and the stage of a loop (see `loops`) that they belong to, if any."""

    def __init__(self, builder: ir.IRBuilder, features: str) -> None:
        self.builder = builder
        self.avx512, self.avx2 = "+avx512f" in features, "+avx2" in features
        self.width = WIDTH if self.avx512 else WIDTH // 2  # one register of float32, or two of float64
        self.stage: Any = None


TRACE: ContextVar[Trace] = ContextVar("trace")


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call one of LLVM's intrinsics."""
    builder = TRACE.get().builder
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), arguments)


def shuffle(first: ir.Value, second: ir.Value, order: Iterable[int]) -> ir.Value:
    picks = list(order)
    return TRACE.get().builder.shuffle_vector(first, second, ir.VectorType(INDEX, len(picks))(picks))


def _integer(name: str) -> Callable[..., "Scalar"]:
    return lambda a, b: Scalar(getattr(TRACE.get().builder, name)(a.value, Scalar.of(b).value))


class Scalar:
    """One number. Arithmetic is for indices, which are widened to 64 bits as they come in."""

    def __init__(self, value: ir.Value) -> None:
        narrow = isinstance(value.type, ir.IntType) and value.type != cgutils.intp_t
        self.value = TRACE.get().builder.zext(value, cgutils.intp_t) if narrow else value

    @staticmethod
    def of(number: "Scalar | int") -> "Scalar":
        return number if isinstance(number, Scalar) else Scalar(cgutils.intp_t(number))

    __add__ = __radd__ = _integer("add")
    __sub__ = _integer("sub")
    __mul__ = _integer("mul")
    __and__ = _integer("and_")
    __lshift__ = _integer("shl")
    __rshift__ = _integer("lshr")


def _arithmetic(real: str, whole: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Lanes", other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        builder = TRACE.get().builder
        operands = (self.like(other).value, self.value) if reflected else (self.value, self.like(other).value)
        if isinstance(self.kind, ir.IntType):
            return Lanes(getattr(builder, whole)(*operands))
        return Lanes(getattr(builder, real)(*operands, flags=("contract", "nsz")))

    return method


class Lanes:
    """A block of numbers of one kind. A Python number beside it takes that kind."""

    def __init__(self, value: ir.Value) -> None:
        self.definition = value
        self.kind = value.type.element
        self.stage = TRACE.get().stage

    @classmethod
    def filled(cls, scalar: ir.Value) -> "Lanes":
        one = TRACE.get().builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INDEX(0))
        return cls(shuffle(one, one, [0] * TRACE.get().width))

    @property
    def value(self) -> ir.Value:
        stage = TRACE.get().stage
        return self.definition if self.stage in (None, stage) else stage.recall(self)

    def like(self, other: Any) -> "Lanes":
        if isinstance(other, Lanes):
            return other
        number = int(other) if isinstance(self.kind, ir.IntType) else float(other)
        return Lanes(self.definition.type([number] * TRACE.get().width))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __rtruediv__ = _arithmetic("fdiv", "sdiv", reflected=True)
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __rshift__ = _arithmetic("", "lshr")

    def __neg__(self) -> "Lanes":
        return Lanes(TRACE.get().builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self.apply("fabs")

    def __lt__(self, other: Any) -> "Lanes":
        builder = TRACE.get().builder
        compare = builder.icmp_signed if self.kind == INDEX else builder.fcmp_ordered
        return Lanes(compare("<", self.value, self.like(other).value))

    def __gt__(self, other: Any) -> "Lanes":
        return self.like(other) < self

    def __ge__(self, other: Any) -> "Lanes":
        return Lanes(TRACE.get().builder.fcmp_ordered(">=", self.value, self.like(other).value))

    def apply(self, name: str, *others: "Lanes") -> "Lanes":
        suffix = f"v{TRACE.get().width}{self.kind.intrinsic_name}"
        return Lanes(call(f"{name}.{suffix}", self.definition.type, self.value, *(x.value for x in others)))

    def to(self, kind: ir.Type) -> "Lanes":
        if kind == self.kind:
            return self
        builder = TRACE.get().builder
        widen = builder.sitofp if self.kind == INDEX else builder.fpext
        convert = builder.fptosi if kind == INDEX else builder.fptrunc if kind == SINGLE else widen
        return Lanes(convert(self.value, ir.VectorType(kind, TRACE.get().width)))


def vector(items: Iterable[Any]) -> Array:
    """Lanes, or vectors of them, as an object array, which has `+`, `*` and `@`."""
    return np.array(list(items), dtype=object)


def uniform(scalar: Scalar) -> Lanes:
    """A float64 or an index, in every lane."""
    value = scalar.value
    return Lanes.filled(value if value.type == DOUBLE else TRACE.get().builder.trunc(value, INDEX))


def uniforms(scalars: Iterable[Scalar]) -> Array:
    return vector(map(uniform, scalars))


def lane_numbers() -> Lanes:
    width = TRACE.get().width
    return Lanes(ir.VectorType(INDEX, width)(list(range(width))))


def single(values: Array) -> Array:
    return vector(lanes.to(SINGLE) for lanes in values.ravel()).reshape(values.shape)


def dot(first: Any, second: Any) -> Lanes:
    return first @ second


def where(condition: Lanes, yes: Any, no: Any) -> Lanes:
    model = yes if isinstance(yes, Lanes) else no
    return Lanes(TRACE.get().builder.select(condition.value, model.like(yes).value, model.like(no).value))


def least(*values: Any) -> Lanes:
    """The minimum. A NaN gives way to a later value."""
    return reduce(lambda a, b: where(a < b, a, b), values)


def greatest(*values: Any) -> Lanes:
    """The maximum. A NaN gives way to a later value."""
    return reduce(lambda a, b: where(a > b, a, b), values)


def _estimate(name: str, x: Lanes) -> Lanes:
    every_lane = ir.IntType(WIDTH)(-1)
    return Lanes(call(f"x86.avx512.{name}14.ps.512", x.definition.type, x.value, x.value, every_lane))


def rough_reciprocal(x: Lanes) -> Lanes:
    """1 / x of float32, to 14 bits or better."""
    return _estimate("rcp", x) if TRACE.get().avx512 else 1 / x


def rough_sqrt(x: Lanes) -> Lanes:
    """The root of a positive float32, to 14 bits or better."""
    return x * _estimate("rsqrt", x) if TRACE.get().avx512 else x.apply("sqrt")


def traced(function: Callable[..., Any]) -> Any:
    """Make `function` callable from numba. It returns an index or nothing.

    It receives numba's own structure for an array, a list for a tuple, and a `Scalar` for a number.
    """

    def unwrap(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Any:
        if isinstance(kind, types.Tuple | types.UniTuple):
            items = zip(kind.types, cgutils.unpack_tuple(builder, value), strict=True)
            return [unwrap(context, builder, *item) for item in items]
        return (
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else Scalar(value)
        )

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        TRACE.set(Trace(builder, context.codegen().magic_tuple()[2]))
        result = function(*unwrap(context, builder, signature.args[0], values[0]))
        return cgutils.intp_t(0) if result is None else result.value

    def declare(_context: Any, *arguments: Any) -> Any:
        return types.intp(types.StarArgTuple.from_types([types.unliteral(a) for a in arguments])), generate

    declare.__name__ = function.__name__
    return intrinsic(declare)
