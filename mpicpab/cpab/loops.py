"""Loops over blocks of `Lanes`, and their traffic with memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.cgutils import intp_t

from mpicpab.arrays import Array
from mpicpab.cpab.lanes import DOUBLE, INDEX, TRACE, WIDTH, Lanes, call, shuffle, vector

GROUP = 4  # blocks that pass through one stage before the next begins; what they hand on stays in L1


class Stage:
    """One short loop over a group of blocks. What later stages use of it waits on the stack."""

    def __init__(self, first: ir.Value, stop: ir.Value) -> None:
        self.builder = builder = TRACE.get().builder
        self.first, self.stop = first, stop
        self.kept: dict[Lanes, ir.Value] = {}
        before, self.body = builder.block, builder.append_basic_block("stage")
        builder.branch(self.body)
        builder.position_at_end(self.body)
        self.block = builder.phi(intp_t)
        self.block.add_incoming(intp_t(0), before)
        self.position = builder.add(first, builder.mul(self.block, intp_t(WIDTH)))
        TRACE.get().stage = self

    def close(self) -> None:
        builder = self.builder
        following = builder.add(self.block, intp_t(1))
        self.block.add_incoming(following, builder.block)
        more = builder.and_(
            builder.icmp_signed("<", following, intp_t(GROUP)),
            builder.icmp_signed("<", builder.add(self.position, intp_t(WIDTH)), self.stop),
        )
        after = builder.append_basic_block("staged")
        builder.cbranch(more, self.body, after)
        builder.position_at_end(after)
        TRACE.get().stage = None

    def address(self, lanes: Lanes) -> ir.Value:
        """Where an earlier stage left `lanes` for the current block."""
        builder, owner = self.builder, lanes.stage
        if lanes not in owner.kept:
            owner.kept[lanes] = cgutils.alloca_once(builder, lanes.definition.type, size=GROUP)
            with builder.goto_block(owner.body):
                builder.store(lanes.definition, builder.gep(owner.kept[lanes], [owner.block]))
        return builder.gep(owner.kept[lanes], [self.block])

    def recall(self, lanes: Lanes) -> ir.Value:
        return self.builder.load(self.address(lanes))


@contextmanager
def blocks(start: ir.Value, stop: ir.Value) -> Iterator[None]:
    """Run the body on each block of WIDTH positions that begins before `stop`."""
    trace = TRACE.get()
    with cgutils.for_range_slice(trace.builder, start, stop, intp_t(GROUP * WIDTH)) as (first, _):
        Stage(first, stop)
        yield
        trace.stage.close()


def next_stage() -> None:
    """Split the loop here. The CPU overlaps the blocks of a short loop, but stalls on one long chain."""
    stage = TRACE.get().stage
    stage.close()
    Stage(stage.first, stage.stop)


def positions() -> Lanes:
    """The position of each lane of the current block."""
    trace = TRACE.get()
    return uniform(trace.stage.position) + Lanes(ir.VectorType(INDEX, WIDTH)(list(range(WIDTH))))


def uniform(scalar: ir.Value) -> Lanes:
    """A float64 or an index, in every lane."""
    return Lanes.filled(scalar if scalar.type == DOUBLE else TRACE.get().builder.trunc(scalar, INDEX))


def _pointer(array: Any, offset: ir.Value, count: int) -> ir.Value:
    builder = TRACE.get().builder
    kind = ir.VectorType(array.data.type.pointee, count)
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


def _in_row(table: Any, row: int, position: ir.Value | None, count: int = WIDTH) -> ir.Value:
    trace = TRACE.get()
    start = trace.builder.mul(trace.builder.extract_value(table.shape, 1), intp_t(row))
    return _pointer(table, trace.builder.add(start, position or trace.stage.position), count)


def load(table: Any, row: int) -> Lanes:
    """The current block of a row of a 2D array."""
    return Lanes(TRACE.get().builder.load(_in_row(table, row, None), align=4))


def store(table: Any, row: int, lanes: Lanes, position: ir.Value | None = None) -> None:
    TRACE.get().builder.store(lanes.value, _in_row(table, row, position), align=4)


def append(cursor: ir.Value, keep: Lanes, columns: Sequence[tuple[Any, int, Lanes]]) -> None:
    """Write the kept lanes of each (table, row, lanes) at `cursor`, and move it on. Spoils WIDTH more."""
    builder, mask = TRACE.get().builder, keep.value
    values = [lanes.value for _, _, lanes in columns]
    for start in range(0, WIDTH, 8):
        part, position = range(start, start + 8), builder.load(cursor)
        chosen = shuffle(mask, mask, part)
        for (table, row, lanes), value in zip(columns, values, strict=True):
            piece = shuffle(value, value, part)
            name = f"experimental.vector.compress.v8{lanes.kind.intrinsic_name}"
            packed = call(name, piece.type, piece, chosen, piece.type(ir.Undefined))
            builder.store(packed, _in_row(table, row, position, 8), align=4)
        count = call("ctpop.i64", intp_t, builder.zext(builder.bitcast(chosen, ir.IntType(8)), intp_t))
        builder.store(builder.add(position, count), cursor)


def _records(array: Any, offsets: Lanes, size: int) -> list[ir.Value]:
    """A pointer for each lane. An offset from an earlier stage is read back singly, which takes no shuffle."""
    trace = TRACE.get()
    builder = trace.builder
    if offsets.stage is trace.stage:
        each = [builder.extract_element(offsets.value, INDEX(lane)) for lane in range(WIDTH)]
    else:
        kept = builder.bitcast(trace.stage.address(offsets), INDEX.as_pointer())
        each = [builder.load(builder.gep(kept, [INDEX(lane)])) for lane in range(WIDTH)]
    return [_pointer(array, builder.zext(offset, intp_t), size) for offset in each]


def _joined(parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        parts = [shuffle(a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def gather(array: Any, offsets: Lanes, size: int) -> Array:
    """The `size` numbers from each offset on. Whole records and shuffles beat gather instructions."""
    records = [TRACE.get().builder.load(pointer, align=8) for pointer in _records(array, offsets, size)]
    whole = _joined(records)
    return vector(Lanes(shuffle(whole, whole, range(k, size * WIDTH, size))) for k in range(size))


def scatter_add(array: Any, offsets: Lanes, values: Array) -> None:
    """Add a vector to the record at each offset. Offsets may repeat."""
    builder, size = TRACE.get().builder, len(values)
    whole = _joined([values[min(k, size - 1)].value for k in range(1 << (size - 1).bit_length())])
    for lane, pointer in enumerate(_records(array, offsets, size)):
        record = shuffle(whole, whole, range(lane, size * WIDTH, WIDTH))
        builder.store(builder.fadd(builder.load(pointer, align=8), record), pointer, align=8)
