"""Traffic between `Lanes` and arrays. A table has a column for each position, and a list has a record."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.cgutils import intp_t

from mpicpab.arrays import Array
from mpicpab.cpab.lanes import INDEX, TRACE, Lanes, Scalar, call, shuffle, vector

_AHEAD = 1024  # numbers by which the cache is filled ahead of a reader
_WORDS = ir.VectorType(INDEX, 8)


def pointer(array: Any, offset: Scalar, count: int) -> ir.Value:
    """To `count` numbers of a contiguous array."""
    builder = TRACE.get().builder
    kind = ir.VectorType(array.data.type.pointee, count)
    return builder.bitcast(builder.gep(array.data, [offset.value]), kind.as_pointer())


def row_length(table: Any) -> Scalar:
    return Scalar(TRACE.get().builder.extract_value(table.shape, 1))


def _in_row(table: Any, row: int, position: Scalar | int | None, count: int) -> ir.Value:
    position = TRACE.get().stage.position if position is None else position
    return pointer(table, row_length(table) * row + position, count)


def load(table: Any, row: int, position: Scalar | int | None = None) -> Lanes:
    """The current block of a row, or the block from `position`."""
    trace = TRACE.get()
    return Lanes(trace.builder.load(_in_row(table, row, position, trace.width), align=4))


def store(table: Any, row: int, lanes: Lanes, position: Scalar | int | None = None) -> None:
    trace = TRACE.get()
    trace.builder.store(lanes.value, _in_row(table, row, position, trace.width), align=4)


def item(array: Any, offset: Scalar) -> Scalar:
    builder = TRACE.get().builder
    return Scalar(builder.load(builder.gep(array.data, [offset.value])))


def prefetch(array: Any, offset: Scalar) -> None:
    """Ask for a line of the cache ahead of its use. The offset may lie outside the array."""
    call("prefetch.p0", ir.VoidType(), pointer(array, offset, 1), INDEX(0), INDEX(2), INDEX(1))


def _bits(mask: ir.Value) -> ir.Value:
    builder = TRACE.get().builder
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), intp_t)


def _count(mask: ir.Value) -> Scalar:
    return Scalar(call("ctpop.i64", intp_t, _bits(mask)))


def more_than(count: int, mask: Lanes) -> ir.Value:
    """Whether more than `count` lanes are true."""
    return TRACE.get().builder.icmp_unsigned(">", _count(mask.value).value, intp_t(count))


def _packing(mask: ir.Value) -> ir.Value:
    """The order of eight 32-bit words that brings the chosen lanes of a register to its front."""
    builder, count = TRACE.get().builder, mask.type.count
    name = f"mpicpab.packing{count}"
    if name not in builder.module.globals:
        orders = [sorted(range(8), key=lambda k: not bits >> k * count // 8 & 1) for bits in range(2**count)]
        kind = ir.ArrayType(ir.VectorType(ir.IntType(8), 8), len(orders))
        cgutils.global_constant(builder, name, kind([kind.element(order) for order in orders]))
    order = builder.gep(builder.module.globals[name], [intp_t(0), _bits(mask)])
    return builder.zext(builder.load(order), _WORDS)


def _compressed(register: ir.Value, mask: ir.Value) -> ir.Value:
    trace, kind = TRACE.get(), register.type
    if trace.avx2 and not trace.avx512:  # LLVM would move the lanes one by one
        words = call("x86.avx2.permd", _WORDS, trace.builder.bitcast(register, _WORDS), _packing(mask))
        return trace.builder.bitcast(words, kind)
    name = f"experimental.vector.compress.v{kind.count}{kind.element.intrinsic_name}"
    return call(name, kind, register, mask, kind(ir.Undefined))


class Cursor:
    """The end of a table or list that a loop adds to."""

    def __init__(self, start: Scalar | int = 0) -> None:
        self.builder = TRACE.get().builder
        self.slot = cgutils.alloca_once_value(self.builder, Scalar.of(start).value)

    @property
    def end(self) -> Scalar:
        return Scalar(self.builder.load(self.slot))

    def append(self, keep: Lanes, columns: Sequence[tuple[Any, int, Lanes]]) -> None:
        """Add the kept lanes of each (table, row, lanes). This spoils up to a block past the new end."""
        width, mask, start = TRACE.get().width, keep.value, self.end
        for table, row, lanes, value in [(*column, column[2].value) for column in columns]:
            if lanes.stage is None:  # made before the loop, so the same in every lane
                store(table, row, lanes, start)
                continue
            size, position = width if lanes.kind == INDEX else width // 2, start
            for first in range(0, width, size):
                chosen, register = (shuffle(x, x, range(first, first + size)) for x in (mask, value))
                self.builder.store(
                    _compressed(register, chosen), _in_row(table, row, position, size), align=4
                )
                position = position + _count(chosen)
        self.builder.store((start + _count(mask)).value, self.slot)

    def push(self, wanted: ir.Value, array: Any, number: Scalar) -> None:
        """Add one number to a list if it is wanted, with no branch."""
        end = self.end
        self.builder.store(number.value, self.builder.gep(array.data, [end.value]))
        self.builder.store((end + Scalar(wanted)).value, self.slot)


def _joined(parts: list[ir.Value]) -> ir.Value:
    parts = parts + parts[-1:] * ((1 << (len(parts) - 1).bit_length()) - len(parts))
    while len(parts) > 1:
        parts = [shuffle(a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _by_component(records: ir.Value, size: int) -> Array:
    return vector(Lanes(shuffle(records, records, range(k, records.type.count, size))) for k in range(size))


def _by_record(values: Array) -> ir.Value:
    whole, width = _joined([lanes.value for lanes in values]), TRACE.get().width
    return shuffle(whole, whole, [k * width + lane for lane in range(width) for k in range(len(values))])


def _block_of_records(array: Any, size: int) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Where the current block of a flat list is, whether it is whole, and which of its numbers exist."""
    trace = TRACE.get()
    builder, stage, count = trace.builder, trace.stage, size * trace.width
    left = builder.trunc(((stage.stop - stage.position) * size).value, INDEX)
    one = builder.insert_element(ir.VectorType(INDEX, 1)(None), left, INDEX(0))
    numbers = ir.VectorType(INDEX, count)(list(range(count)))
    exist = builder.icmp_signed("<", numbers, shuffle(one, one, [0] * count))
    return pointer(array, stage.position * size, count), builder.icmp_signed(">=", left, INDEX(count)), exist


def read(array: Any, size: int) -> Array:
    """The current block of a flat list of float64 records, and zeros past the loop's end."""
    builder = TRACE.get().builder
    address, whole, exist = _block_of_records(array, size)
    kind = address.type.pointee
    for line in range(0, kind.count, 8):
        prefetch(array, TRACE.get().stage.position * size + (_AHEAD + line))
    records = cgutils.alloca_once(builder, kind)
    with builder.if_else(whole, likely=True) as (plain, masked):
        with plain:
            builder.store(builder.load(address, align=8), records)
        with masked:
            name = f"masked.load.v{kind.count}f64.p0"
            builder.store(call(name, kind, address, INDEX(8), exist, kind(None)), records)
    return _by_component(builder.load(records), size)


def write(array: Any, values: Array) -> None:
    """The inverse of `read`."""
    builder, records = TRACE.get().builder, _by_record(values)
    address, whole, exist = _block_of_records(array, len(values))
    with builder.if_else(whole, likely=True) as (plain, masked):
        with plain:
            builder.store(records, address, align=8)
        with masked:
            name = f"masked.store.v{records.type.count}f64.p0"
            call(name, ir.VoidType(), records, address, INDEX(8), exist)


def _each_lane(offsets: Lanes) -> Iterator[Scalar]:
    """An offset from an earlier stage is read back singly, which takes no shuffle."""
    trace = TRACE.get()
    builder = trace.builder
    for lane in map(INDEX, range(trace.width)):
        if offsets.stage is trace.stage:
            yield Scalar(builder.extract_element(offsets.value, lane))
        else:
            kept = builder.bitcast(trace.stage.address(offsets), INDEX.as_pointer())
            yield Scalar(builder.load(builder.gep(kept, [lane])))


def _runs(array: Any, offsets: Lanes | Sequence[Scalar], size: int) -> Iterator[ir.Value]:
    """The records lie in equal runs, one from each offset. Pointers made all at once would spill."""
    if isinstance(offsets, Lanes):
        return (pointer(array, start, size) for start in _each_lane(offsets))
    return (pointer(array, start, size * TRACE.get().width // len(offsets)) for start in offsets)


def gather(array: Any, offsets: Lanes | Sequence[Scalar], size: int) -> Array:
    """A record of `size` numbers for each lane. Whole records and shuffles beat gather instructions."""
    runs = [TRACE.get().builder.load(address, align=8) for address in _runs(array, offsets, size)]
    return _by_component(_joined(runs), size)


def _split(values: Array, addresses: Iterable[ir.Value]) -> Iterator[tuple[ir.Value, ir.Value]]:
    records = _by_record(values)
    for k, address in enumerate(addresses):
        size = address.type.pointee.count
        yield shuffle(records, records, range(k * size, (k + 1) * size)), address


def scatter(array: Any, offsets: Lanes | Sequence[Scalar], values: Array) -> None:
    for run, address in _split(values, _runs(array, offsets, len(values))):
        TRACE.get().builder.store(run, address, align=8)


def scatter_add(array: Any, offsets: Lanes, values: Array) -> None:
    """Add a vector to the record at each offset. Offsets may repeat."""
    builder = TRACE.get().builder
    for run, address in _split(values, _runs(array, offsets, len(values))):
        builder.store(builder.fadd(builder.load(address, align=8), run), address, align=8)
