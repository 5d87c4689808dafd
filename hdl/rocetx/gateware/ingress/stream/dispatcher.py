"""Decides what leaves the input buffer next. docs/internals/stream-framing.md has the rules."""

from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ...csr.settings import settings_port
from ...lib.logic import choose, lookup, named, registered
from ...lib.offer import offer
from ...lib.shallow import less
from ...shared.grants import GRANT, grant_view
from ...shared.packets import is_reliable, qp_bits
from ...shared.qp_state import QpState, one_hot
from . import layouts
from .channel_arbiter import ChannelArbiter
from .formats import plain_gap
from .layouts import PAGE_BITS, End
from .positions import RECORD_WORDS, Positions


class _Look(NamedTuple):
    """What the first cycle found out about a queue pair, in registers."""

    qp: Value
    #: Its state on this connection.
    state: data.View
    in_message: Value
    #: The host sends grants; one more slot is granted, or none is needed; the host asks for a stop.
    granting: Value
    has_slot: Value
    stop: Value
    #: What comes next, if anything. The last two still need `has_slot`.
    next_is_gap: Value
    next_is_discard: Value
    next_is_word: Value
    next_is_chunk: Value
    #: There is something to do, even if it must wait.
    has_work: Value
    #: The gap is a trailing one; there is no connection to tell of it.
    gap_trails: Value
    gap_is_moot: Value
    #: The host wants a stop, which may have to wait; nothing is left that it must wait for.
    stop_asked: Value
    settles: Value
    #: A chunk waits for a grant without `stop`.
    is_stopped: Value


class Dispatcher(wiring.Component):
    """Gives the channels turns. It looks at a queue pair in one cycle, and in the next does the
    first of these that applies: count a gap, send a word of a position record, discard a chunk,
    send a chunk.

    Nothing behind it waits for a single queue pair. So what a host cannot take stays in its own
    channel, where it holds up no other, and is still there for the next connection.

    Latency: 2 cycles.

    Members
    -------
    chunks, empty, settled, channel, switch, trailing_gaps
        The input buffer's.
    dispatched : Out
    grant : Out
        A view of the host's latest grant.
    settings : Out
    hold : In
        Settings are about to change: do nothing from the next cycle on.
    idle : Out
        It offers nothing, and with `hold` it will not.
    granted : In
        Pulses when a grant has come. This and the next six have one bit for each queue pair.
    cut : In
        With an input FIFO, it pulses when the host will not wait for the channel to run empty.
    requests_wait : In
        It has no connection just now.
    segments_wait : In
        It has its share of the replay buffer.
    flushing : In
        Its connection is over for good. The rest of an open message is discarded, since no
        connection may begin with a message's tail, and with an input FIFO so is every message.
    lacks_grant : Out
        Its data waits for a grant.
    message_discarded : Out
        Pulses at the end of a message whose rest, or all, was discarded.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        qps = len(config.qp)
        keys = ["mtu", *["ring_slot_bytes"] * config.has_rc, *["ring_grants"] * config.has_grants]
        if config.core.timestamps and config.has_rc:
            keys += ["ring_slots", "ring_timestamps"]
        super().__init__(
            {
                "chunks": In(offer(layouts.stored_chunk_layout(config))),
                "empty": In(len(layouts.channels(config))),
                "channel": Out(layouts.channel_bits(config)),
                "switch": Out(1),
                "trailing_gaps": In(stream.Signature(layouts.trailing_gap_layout(config))),
                "dispatched": Out(stream.Signature(layouts.dispatched_layout(config))),
                "grant": Out(grant_view(config)),
                "settings": Out(settings_port(config, *keys)),
                "hold": In(1),
                "idle": Out(1),
                **{n: In(qps) for n in ("granted", "requests_wait", "segments_wait", "flushing")},
                **{name: In(qps) for name in ("settled", "cut")},
                "lacks_grant": Out(qps),
                "message_discarded": Out(1),
            }
        )
        # One bit for each queue pair: part of a message has been taken; part of it has been sent
        # on this connection; the gap before its next message has been counted; its stop has been
        # confirmed.
        self._in_message, self._sending, self._gap_counted, self._stop_told = (
            Signal(qps, name=name) for name in ("in_message", "sending", "gap_counted", "stop_told")
        )
        # With an input FIFO, a stop waits until all before it has been sent or reported. These say
        # that it has been, and that the host has asked to discard the rest instead.
        self._stop_is_due, self._cutting = (
            Signal(qps, name=name) for name in ("stop_is_due", "cutting")
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, qps = self._config, len(self._config.qp)
        states = QpState(m, "connection", self._state_layout(), self.flushing, copied=True)
        m.submodules.arbiter = arbiter = ChannelArbiter(config)
        next_qp, trails = self._next_qp(m, arbiter)
        stored = states.read(next_qp, self._qp_ahead(arbiter))
        look = self._look(m, next_qp, stored, trails)
        state = look.state

        # While there is nothing to do it looks in every cycle, so that a chunk need not wait.
        acts = Signal()
        counts_gap = named(m, acts & look.next_is_gap, "counts_gap")
        discards = named(m, acts & look.next_is_discard, "discards")
        sends_word = named(m, acts & look.next_is_word & look.has_slot, "sends_word")
        sends = named(m, acts & look.next_is_chunk & look.has_slot, "sends")
        takes_chunk = named(m, sends | discards, "takes_chunk")
        is_free = ~self.dispatched.valid | self.dispatched.ready
        m.d.sync += acts.eq(is_free & ~self.hold & ~self.switch & ~(acts & look.has_work))
        m.d.comb += [
            self.idle.eq(~self.dispatched.valid & ~(self.hold & acts)),
            self.chunks.ready.eq(takes_chunk),
            self.trailing_gaps.ready.eq(counts_gap & look.gap_trails),
        ]

        goes_on = named(m, self.chunks.payload.chunk.end == End.SPLIT, "goes_on")
        ends_slot = named(m, ~goes_on | ~self._has_next_page(m, stored), "ends_slot")
        mtu_mask = self._mtu_mask(m, look)
        ends_record = look.next_is_word & (state.record_word == RECORD_WORDS - 1)
        uses_slot = look.next_is_word | look.next_is_chunk & ends_slot
        is_chunk, skips = look.next_is_chunk, look.next_is_gap | look.next_is_discard
        states.write(
            look.qp,
            when=counts_gap | sends_word | takes_chunk,
            mtu_mask=mtu_mask,
            slot_page=Mux(is_chunk & ~ends_slot, state.slot_page + 1, 0),
            next_page=Mux(is_chunk & ~ends_slot, state.slot_page + 2, 0),
            later_slot=is_chunk & goes_on & (state.later_slot | ends_slot),
            slots_used=state.slots_used + uses_slot,
            record_word=Mux(look.next_is_word & ~ends_record, state.record_word + 1, 0),
            position_told=(state.position_told & ~look.next_is_word | ends_record) & ~skips,
        )
        taking = one_hot(look.qp, takes_chunk, qps)
        opening = Mux(goes_on, taking, 0)
        counting = one_hot(look.qp, counts_gap & ~look.gap_trails, qps)
        stopping = one_hot(look.qp, sends_word & ends_record & look.stop, qps)
        going_on = one_hot(look.qp, acts & ~look.stop_asked, qps)
        wants_slot = (look.next_is_word | look.next_is_chunk) & ~look.has_slot
        starving = one_hot(look.qp, acts & (wants_slot | look.is_stopped), qps)
        m.d.sync += [
            self._in_message.eq(self._in_message & ~taking | opening),
            self._sending.eq((self._sending & ~taking | Mux(sends, opening, 0)) & ~self.flushing),
            self._gap_counted.eq(self._gap_counted & ~taking | counting),
            self._stop_told.eq((self._stop_told & ~going_on | stopping) & ~self.flushing),
            self.lacks_grant.eq((self.lacks_grant | starving) & ~self.granted & ~self.flushing),
            self.message_discarded.eq(discards & ~goes_on),
        ]
        if config.core.input_fifo_kib:
            settling, stays = one_hot(look.qp, acts & look.settles, qps), ~self.flushing
            m.d.sync += [
                self._stop_is_due.eq((self._stop_is_due & ~going_on | settling) & stays),
                self._cutting.eq(
                    (self._cutting & ~going_on | self.cut) & ~self._stop_is_due & stays
                ),
            ]

        gap = self._gap(m, look)
        report = plain_gap(gap.messages, is_reliable(config, look.qp))
        if config.has_grants:
            word = self._count(m, next_qp, look, gap, advance=counts_gap | takes_chunk)
            report = Mux(look.granting, word, report)
        # A plain gap is one packet in front of a message, so it need not wait for its share.
        emits = takes_chunk | sends_word | counts_gap & ~look.granting
        fields = {"mtu_mask": mtu_mask, "ends_slot": ends_slot, "report": report}
        if config.core.timestamps and config.has_rc:
            ring = self.settings.values
            has_ring = ring.ring_slots.any() & ring.ring_slot_bytes[PAGE_BITS:].any()
            fields["ring_takes_time"] = registered(m, has_ring & ring.ring_timestamps, "takes_time")
        self._emit(m, look, emits, **fields)
        self._take_turns(m, arbiter, look, acts)
        return m

    def _emit(self, m: Module, look: _Look, valid: Value, **fields: Value) -> None:
        out = Signal(self.dispatched.payload.shape(), reset_less=True)
        m.d.comb += self.dispatched.payload.eq(out)
        with m.If(self.dispatched.valid):
            m.d.sync += self.dispatched.valid.eq(~self.dispatched.ready)
        with m.Else():
            m.d.sync += [
                self.dispatched.valid.eq(valid),
                *(out[name].eq(value) for name, value in fields.items()),
                out.chunk.eq(self.chunks.payload.chunk),
                out.chunk.qp.eq(look.qp),
                out.first.eq(~look.in_message),
                out.discard.eq(look.next_is_discard | look.next_is_gap & look.gap_is_moot),
                out.slot_page.eq(look.state.slot_page),
                out.later_slot.eq(look.state.later_slot),
            ]
            with m.If(look.next_is_gap | look.next_is_word):
                m.d.sync += [out.chunk.end.eq(End.GAP), out.chunk.continued.eq(look.granting)]
                m.d.sync += out.ends_slot.eq(1)

    def _state_layout(self) -> data.StructLayout:
        """What a queue pair forgets when its connection is over.

        `mtu_mask` is that of the open message: all of a message's packets but its last must carry
        exactly the same MTU. `slots_used` counts the slots that have been ended. `next_page` is
        `slot_page + 1`, for which the look has no time, or 0 at a slot's start.
        """
        dispatched, grants = self.dispatched.payload.shape(), self._config.has_grants
        return data.StructLayout(
            {
                **{n: dispatched[n].shape for n in ("mtu_mask", "slot_page", "later_slot")},
                "next_page": (dispatched["slot_page"].width + 1) * self._config.has_rc,
                "slots_used": GRANT["limit"].width * grants,
                "record_word": (RECORD_WORDS - 1).bit_length() * grants,
                "position_told": int(grants),
            }
        )

    def _next_qp(self, m: Module, arbiter: ChannelArbiter) -> tuple[Value, Value]:
        """The queue pair to look at, and whether that is for its trailing gap."""
        config, gaps = self._config, self.trailing_gaps
        channels = layouts.channels(config)
        firsts = [qps[0] for qps in channels]
        qp, trails = lookup(self.channel, firsts), Const(0)
        if config.core.input_fifo_kib:
            # All of the look waits for this choice, so it is made a cycle ahead. A message that
            # follows the gap needs longer than that to reach `chunks`.
            stays = gaps.valid & ~gaps.ready
            ahead = Mux(stays, gaps.payload.qp, lookup(arbiter.next_channel, firsts))
            qp = registered(m, ahead, "chosen_qp")
            trails = registered(m, stays, "trails", reset=True)
        if len(channels[-1]) > 1:
            is_shared = (self.channel == len(channels) - 1) & ~trails
            qp = Mux(is_shared, self.chunks.payload.chunk.qp, qp)
        next_qp = Signal(qp_bits(config))
        m.d.comb += [next_qp.eq(qp), self.settings.qp.eq(next_qp), self.grant.qp.eq(next_qp)]
        return next_qp, trails

    def _qp_ahead(self, arbiter: ChannelArbiter) -> Value | None:
        """The next cycle's `_next_qp`, where it follows from the channel alone."""
        channels = layouts.channels(self._config)
        if len(channels[-1]) > 1 or self._config.core.input_fifo_kib:
            return None
        return lookup(arbiter.next_channel, [qps[0] for qps in channels])

    def _look(self, m: Module, qp: Value, state: data.View, trails: Value) -> _Look:
        config, grant = self._config, self.grant.state
        has_fifo = bool(config.core.input_fifo_kib)
        in_message = choose(qp, self._in_message)
        follows_gap = self.chunks.payload.follows_gap.any() & ~in_message
        has_gap = trails | self.chunks.valid & follows_gap & ~choose(qp, self._gap_counted)
        granting, has_slot, stop = Const(0), Const(1), Const(0)
        settles = Const(0)
        if config.has_grants:
            granting, stop = self.settings.values.ring_grants, grant.stop
            if has_fifo:
                stop &= choose(qp, self._stop_is_due)
                settles = grant.stop & choose(qp, self.settled & ~self._stop_is_due)
            below_limit = (state.slots_used - grant.limit)[len(grant.limit) - 1]
            is_granted = registered(m, grant.valid, "has_grant") & registered(
                m, below_limit, "below"
            )
            has_slot = named(m, registered(m, ~granting, "needs_none") | is_granted, "has_slot")

        is_live = ~choose(qp, self.requests_wait | self.flushing)
        may_send = is_live & ~choose(qp, self.segments_wait) & ~has_gap
        has_chunk = self.chunks.valid & ~has_gap
        must_discard = choose(qp, self._discarding())
        # Discards go first. A record that waited for them would end the turn before they are read.
        is_told = Mux(stop, choose(qp, self._stop_told), state.position_told.any())
        record_due = granting & ~in_message & ~is_told & ~must_discard
        keeps_chunk = has_chunk & ~must_discard
        may_begin = ~stop & (state.position_told.any() | ~granting)
        stop_is_told = stop & (choose(qp, self._stop_told) | ~granting)
        found = {
            "in_message": in_message,
            "granting": granting,
            "stop": stop,
            "next_is_gap": has_gap,
            "next_is_discard": has_chunk & must_discard,
            "next_is_word": may_send & record_due,
            "next_is_chunk": may_send & keeps_chunk & (in_message | may_begin),
            "stop_asked": grant.stop if config.has_grants else Const(0),
            "settles": settles,
            "has_work": has_gap | has_chunk | record_due | settles,
            "gap_trails": trails,
            "gap_is_moot": ~is_live,
            "is_stopped": keeps_chunk & ~in_message & stop_is_told,
        }
        return _Look(
            qp=registered(m, qp, "qp"),
            state=registered(m, state, "state"),
            has_slot=has_slot,
            **{name: registered(m, value, f"found_{name}") for name, value in found.items()},
        )

    def _discarding(self) -> Value:
        """One bit for each queue pair whose next chunk is to be thrown away."""
        lost_its_head = self._in_message & ~self._sending
        if not self._config.core.input_fifo_kib:
            return lost_its_head
        return lost_its_head | self.flushing | self._cutting & ~self._in_message

    def _has_next_page(self, m: Module, state: data.View) -> Value:
        """A cycle later: the slot has a page behind the one that is next."""
        if not self._config.has_rc:
            return Const(0)
        slot_pages = self.settings.values.ring_slot_bytes[PAGE_BITS:]
        has_two = registered(m, slot_pages[1:].any(), "has_two_pages")
        return has_two & registered(m, less(state.next_page, slot_pages), "has_next_page")

    def _mtu_mask(self, m: Module, look: _Look) -> Value:
        kept, mtu = look.state.mtu_mask, self.settings.values.mtu
        fresh = registered(m, Cat(mtu > bit + 1 for bit in range(len(kept))), "fresh_mtu_mask")
        return named(m, Mux(look.in_message, kept, fresh), "mtu_mask")

    def _gap(self, m: Module, look: _Look) -> data.View:
        """The gap that the look found, of either kind. Both stay on offer until they are taken."""
        gap = Signal(layouts.gap_layout(self._config))
        trailing, stored = self.trailing_gaps.payload.gap, self.chunks.payload.gap
        for name, _ in gap.shape():
            m.d.comb += gap[name].eq(Mux(look.gap_trails, trailing[name], stored[name]))
        return gap

    def _count(
        self, m: Module, next_qp: Value, look: _Look, gap: data.View, *, advance: Value
    ) -> Value:
        """Keeps the positions, and returns the value of the record's next word."""
        m.submodules.position_counter = positions = Positions(self._config)
        chunk = self.chunks.payload.chunk
        m.d.comb += [
            positions.qp.eq(next_qp),
            positions.advance.eq(advance),
            positions.step.messages.eq(Mux(look.next_is_gap, gap.messages, chunk.end != End.SPLIT)),
            positions.step.bytes.eq(Mux(look.next_is_gap, gap.bytes, chunk.last_byte)),
            positions.one_more_byte.eq(~look.next_is_gap),
            positions.index.eq(look.state.record_word),
            positions.stopped.eq(look.stop),
        ]
        return positions.word.as_value()

    def _take_turns(self, m: Module, arbiter: ChannelArbiter, look: _Look, acts: Value) -> None:
        can_send = (look.next_is_word | look.next_is_chunk) & look.has_slot
        if self._config.has_grants:
            # A record can fall due in an empty channel: after a grant, a gap or a message's end.
            owing, seen = arbiter.may_owe_record, one_hot(look.qp, acts, len(self._config.qp))
            m.d.sync += owing.eq(Mux(look.has_work, owing | seen, owing & ~seen) | self.granted)
        m.d.comb += [
            arbiter.empty.eq(self.empty),
            arbiter.blocked.eq(self.requests_wait | self.segments_wait | self.lacks_grant),
            arbiter.discarding.eq(self._discarding()),
            arbiter.acts.eq(acts),
            arbiter.has_work.eq(look.has_work),
            arbiter.can_work.eq(can_send | look.next_is_gap | look.next_is_discard),
            arbiter.takes_chunk.eq(self.chunks.ready),
            self.switch.eq(arbiter.switch),
            self.channel.eq(arbiter.channel),
        ]
