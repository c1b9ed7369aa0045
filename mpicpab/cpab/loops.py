"""Loops over blocks of `Lanes`, split into short stages."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir
from numba.core import cgutils
from numba.core.cgutils import intp_t

from mpicpab.cpab.lanes import TRACE, Lanes, Scalar, lane_numbers, uniform

GROUP = 4  # blocks that pass through one stage before the next begins; what they hand on stays in L1


class Stage:
    """One short loop over a group of blocks. What later stages use of it waits on the stack."""

    def __init__(self, first: Scalar, stop: Scalar, stride: int) -> None:
        self.builder = builder = TRACE.get().builder
        self.first, self.stop, self.stride = first, stop, stride
        self.kept: dict[Lanes, ir.Value] = {}
        before, self.body = builder.block, builder.append_basic_block("stage")
        builder.branch(self.body)
        builder.position_at_end(self.body)
        self.block = builder.phi(intp_t)
        self.block.add_incoming(intp_t(0), before)
        self.position = first + Scalar(self.block) * stride
        TRACE.get().stage = self

    def close(self) -> None:
        builder = self.builder
        following = builder.add(self.block, intp_t(1))
        self.block.add_incoming(following, builder.block)
        more = builder.and_(
            builder.icmp_signed("<", following, intp_t(GROUP)),
            builder.icmp_signed("<", (self.position + self.stride).value, self.stop.value),
        )
        self.end, after = builder.block, builder.append_basic_block("staged")
        # Unrolled, it would be no faster, and its copies could round differently.
        rolled = builder.module.add_metadata([ir.MetaDataString(builder.module, "llvm.loop.unroll.disable")])
        loop = ir.MDValue(builder.module, [rolled], name=str(len(builder.module.metadata)))
        loop.operands = (loop, rolled)
        builder.cbranch(more, self.body, after).set_metadata("llvm.loop", loop)
        builder.position_at_end(after)
        TRACE.get().stage = None

    def address(self, lanes: Lanes) -> ir.Value:
        """Where an earlier stage left `lanes` for the current block."""
        builder, owner = self.builder, lanes.stage
        if lanes not in owner.kept:
            owner.kept[lanes] = cgutils.alloca_once(builder, lanes.definition.type, size=GROUP)
            with builder.goto_block(owner.end):
                builder.store(lanes.definition, builder.gep(owner.kept[lanes], [owner.block]))
        return builder.gep(owner.kept[lanes], [self.block])

    def recall(self, lanes: Lanes) -> ir.Value:
        return self.builder.load(self.address(lanes))


@contextmanager
def blocks(stop: Scalar, start: Scalar | int = 0, stride: int = 0) -> Iterator[None]:
    """Run the body on each block that begins before `stop`. By default they begin a block's width apart."""
    trace = TRACE.get()
    stride = stride or trace.width
    limits = Scalar.of(start).value, stop.value, intp_t(GROUP * stride)
    with cgutils.for_range_slice(trace.builder, *limits) as (first, _):
        Stage(Scalar(first), stop, stride)
        yield
        trace.stage.close()


def next_stage() -> None:
    """Split the loop here. The CPU overlaps the blocks of a short loop, but stalls on one long chain."""
    stage = TRACE.get().stage
    stage.close()
    Stage(stage.first, stage.stop, stage.stride)


def position() -> Scalar:
    """Where the current block begins."""
    return TRACE.get().stage.position


def positions() -> Lanes:
    return uniform(position()) + lane_numbers()


def in_range() -> Lanes:
    """Which lanes of the current block lie before the loop's end."""
    return positions() < uniform(TRACE.get().stage.stop)
