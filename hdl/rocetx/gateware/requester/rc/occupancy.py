"""How much of the replay buffer each queue pair holds, and may hold."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ...lib.logic import registered
from ...lib.shallow import less
from ...shared.packets import packets_after_wait, qp_bits
from ...shared.qp_state import look_ahead, one_hot
from . import layouts
from .allocator import RESERVE
from .layouts import PACKET_CELLS

#: A queue pair may hold 2^this times what is free beyond what is kept back.
_SHARE_BITS = 3
#: From a look at the counts to its verdict.
_LOOK_LATENCY = 2
#: From a verdict to the ingress's wait, with cycles to spare.
_WAIT_LATENCY = 8


class Occupancy(wiring.Component):
    """Looks at one queue pair in each cycle, so that a slow one cannot take the whole buffer.

    Latency: 3 cycles from a look. A queue pair's next look is at most twice as many cycles away
    as there are queue pairs.

    Members
    -------
    free_cells : In
        From the allocator.
    flushing : In
        One bit for each queue pair that has no connection, nor one to resume.
    input_qp : In
        The queue pair at the ingress. Among more than two, it has every second look.
    commits : In
        From the committer.
    empty : Out
        One bit for each queue pair that holds no cell. It falls `EMPTY_LATENCY` cycles after a
        commit at the latest, however many queue pairs there are, and may rise late.
    within_share : Out
        One bit for each queue pair that may take another packet from the ingress.
    ready : Out
        One bit for each queue pair for which the source may begin another message.
    committed, freed : Out
        Views of the committer's and the retirer's counts of cells.
    retired : Out
        A view of the retirer's count of entries, if a send queue can fill.
    """

    EMPTY_LATENCY = _LOOK_LATENCY + 1

    def __init__(self, config: Config) -> None:
        self._config = config
        qps = len(config.qp)
        super().__init__(
            {
                "free_cells": In(layouts.cell_bits(config) + 1),
                "flushing": In(qps),
                "input_qp": In(qp_bits(config)),
                "commits": In(layouts.commits(config)),
                "empty": Out(qps),
                "within_share": Out(qps, init=(1 << qps) - 1),
                "ready": Out(qps),
                "committed": Out(layouts.view(config, layouts.committed_layout(config))),
                "freed": Out(layouts.view(config, layouts.freed_layout(config))),
                "retired": Out(layouts.view(config, layouts.retired_layout(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        qps = len(config.qp)
        # What the ingress may still deliver after it is told to wait.
        under_way = packets_after_wait(config) * PACKET_CELLS
        # What stays free when a queue pair is stopped: that, and a packet for another.
        kept_back, always_allowed = under_way + PACKET_CELLS, under_way
        assert qps == 1 or layouts.cell_count(config) > 2 * kept_back + RESERVE
        if config.core.input == "stream" and qps > 2:
            # A dead host may keep its cells for good. So there is that much for each of the
            # others, as far as half the buffer goes, and none may always take more.
            kept_back = min((qps - 1) * kept_back, layouts.cell_count(config) // 2)
            always_allowed = PACKET_CELLS
        qp, next_qp = self._next_look(m)
        for view in (self.committed, self.freed, self.retired):
            look_ahead(m, view, qp, next_qp)
        difference = self.committed.state.cells - self.freed.state.cells
        held = registered(m, difference[: len(self.free_cells)], "held", reset=True)
        judged = one_hot(registered(m, qp, "judged_qp", cycles=_LOOK_LATENCY), Const(1), qps)

        def updated(flags: Signal, verdict: Value) -> Value:
            verdict = registered(m, verdict, f"is_{flags.name}", reset=True)
            return flags & ~judged | Mux(verdict, judged, 0)

        def below_share(kept_back: int) -> Value:
            return less(held[_SHARE_BITS:], registered(m, self.free_cells - kept_back, "spare"))

        queued = self.committed.state.entries - self.retired.state.entries
        queued = registered(m, queued[: layouts.queue_bits(config) + 1], "queued", reset=True)

        def queue_takes(packets: int) -> Value:
            """So many more, beside the descriptors and the commits that the last look missed."""
            if not layouts.queue_can_fill(config):
                return Const(1)
            unseen = layouts.DESCRIPTOR_FIFO_DEPTH + qps + _LOOK_LATENCY + _WAIT_LATENCY
            return queued < layouts.queue_entries(config) - unseen - packets

        # A commit overrules the looks that came too early to see it.
        committed = one_hot(
            registered(m, self.commits.payload.qp, "committed_qp", cycles=_LOOK_LATENCY),
            registered(m, self.commits.valid, "has_committed", cycles=_LOOK_LATENCY, reset=True),
            qps,
        )
        m.d.sync += self.empty.eq(updated(self.empty, held == 0) & ~committed)
        if qps > 1:
            within_share = (held < always_allowed) | below_share(kept_back) & self._below_cap(
                m, held
            )
            # The smallest MTU is a cell, so `under_way` counts packets too.
            within_share &= queue_takes(under_way)
            m.d.sync += self.within_share.eq(updated(self.within_share, within_share))
        if config.core.input == "stream":
            # Each has its own channel in the input buffer, which says when a waiting source is to
            # stop. An input FIFO says nothing, so its source is warned here.
            has_space = self.within_share & (self.free_cells >= PACKET_CELLS).replicate(qps)
            m.d.sync += self.ready.eq(has_space if config.core.input_fifo_kib else -1)
            return m
        # `ready` falls earlier, by what the source has handed in and what it begins just then.
        some_free = self.free_cells >= under_way
        ready = some_free if qps == 1 else (held == 0) & some_free | below_share(2 * kept_back)
        m.d.sync += self.ready.eq(updated(self.ready, ready & queue_takes(2 * under_way)))
        return m

    def _below_cap(self, m: Module, held: Value) -> Value:
        """While several hosts are connected, a stream gets at most half the buffer. A dead host
        keeps what it has, and the others need enough for their round trip."""
        config = self._config
        hosts = [index for index, qp in enumerate(config.qp) if qp.transport == "rc"]
        if config.core.input != "stream" or len(hosts) < 2:
            return Const(1)
        connected = registered(m, Cat(~self.flushing[index] for index in hosts), "connected")
        is_shared = registered(m, (connected & (connected - 1)[: len(hosts)]).any(), "is_shared")
        return ~is_shared | (held[layouts.cell_bits(config) - 1 :] == 0)

    def _next_look(self, m: Module) -> tuple[Value, Value]:
        """The queue pair of this cycle's look, and of the next."""
        qps = len(self._config.qp)
        in_turn, looks_at_input = Signal.like(self.input_qp), Signal()
        following = Mux(in_turn == qps - 1, 0, in_turn + 1)
        with m.If(~looks_at_input):
            m.d.sync += in_turn.eq(following)
        if qps <= 2:
            return in_turn, following
        m.d.sync += looks_at_input.eq(~looks_at_input)
        next_qp = Mux(looks_at_input, self.input_qp, in_turn)
        return registered(m, next_qp, "qp", reset=True), next_qp
