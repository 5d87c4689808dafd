"""The transmit side of the MAC adapter, on one clock."""

from types import SimpleNamespace

import pytest
from amaranth.hdl import Cat, Mux, Signal

from rocetx.gateware.frame_buffer import FrameBuffer
from rocetx.gateware.padder import Padder

from .prover import Proof
from .streams import feeder, moves, sink, source

CAPACITY, LONGEST = 9, 2


def beats_before(proof, step, last, most):
    """How many beats of this frame have gone by, up to `most`."""
    count = Signal(range(most + 1))
    with proof.m.If(step):
        proof.m.d.sync += count.eq(Mux(last, 0, count + (count != most)))
    return count


def fed_buffer(proof):
    buffer = FrameBuffer(width=32, capacity=CAPACITY, longest=LONGEST, lossless=True)
    proof.m.submodules.buffer = buffer
    feeder(proof, SimpleNamespace(room=buffer.room, valid=buffer.i.valid, payload=buffer.i.payload))
    proof.cover("frames are dropped", proof.once(buffer.aborted) & proof.once(buffer.overflowed))
    proof.cover("it fills up", proof.once(buffer.room) & ~buffer.room)
    return buffer


def test_the_frame_buffer_leaves_no_gap_in_a_frame():
    proof = Proof()
    buffer = fed_buffer(proof)
    o = buffer.o
    proof.m.d.comb += buffer.hold.eq(proof.free())
    sink(proof, o)
    proof.check("a frame has no gap", ~beats_before(proof, moves(o), o.payload.last, 1) | o.valid)
    proof.run()


def test_the_frame_buffer_gives_as_many_beats_as_good_frames_had():
    """Their order is left to the benches: that proof does not end within minutes."""
    proof = Proof()
    buffer = fed_buffer(proof)
    i, o, beat = buffer.i, buffer.o, buffer.i.payload
    proof.m.d.comb += o.ready.eq(proof.free())
    # Each frame is declared bad or good from its first beat, and must then turn out so.
    count, bad = beats_before(proof, i.valid, beat.last, LONGEST), proof.free()
    proof.assume((count == 0) | (bad == proof.past(bad)))
    proof.assume(~i.valid | bad | (count < LONGEST))
    proof.assume(~(i.valid & beat.last) | (bad == (beat.user | (count == LONGEST))))

    held = Signal(range(CAPACITY + 2))
    proof.m.d.sync += held.eq(held + (i.valid & ~bad) - moves(o))
    proof.check("no beat is made up, repeated or kept from a bad frame", ~o.valid | (held != 0))
    proof.check("it holds no more than its capacity", held <= CAPACITY)
    waiting = (held != 0) & (count == 0) & ~o.valid
    proof.check("no beat is left behind", ~proof.streak(waiting, 3))
    proof.run(few_states=True)


@pytest.mark.parametrize("width", [32, 128])
def test_the_padder_adds_zeros_up_to_60_bytes_and_nothing_else(width):
    proof, lanes = Proof(), width // 8
    proof.m.submodules.padder = padder = Padder(width=width)
    i, o = padder.i, padder.o
    source(proof, i)
    proof.m.d.comb += padder.go.eq(proof.free())
    proof.assume(~i.valid | i.payload.last | i.payload.keep.all())

    taken = proof.past(moves(i))
    given = Mux(taken, proof.past(i.payload.keep), 0)
    before = beats_before(proof, o.valid, o.payload.last, 60 // lanes + 1)
    owed = Cat(before * lanes + lane < 60 for lane in range(lanes))
    proof.check("no beat is lost", ~taken | o.valid)
    proof.check("it keeps the bytes given or owed", ~o.valid | (o.payload.keep == given | owed))
    for lane in range(lanes):
        byte = Mux(given[lane], proof.past(i.payload.data.word_select(lane, 8)), 0)
        right = o.payload.data.word_select(lane, 8) == byte
        proof.check(f"byte {lane} is as given, or 0", ~(o.valid & o.payload.keep[lane]) | right)

    ended, aborted = Signal(), Signal()
    with proof.m.If(moves(i)):
        proof.m.d.sync += [ended.eq(i.payload.last), aborted.eq(i.payload.user)]
    ends = ended & ((before + 1) * lanes >= 60)
    proof.check("it ends as soon as it may", ~o.valid | (o.payload.last == ends))
    proof.check("an abort is passed on", ~(o.valid & ends) | (o.payload.user == aborted))
    proof.cover("a frame is padded", o.valid & o.payload.last & (o.payload.keep != given))
    proof.run()
