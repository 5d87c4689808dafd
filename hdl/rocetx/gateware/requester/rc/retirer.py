"""Frees the packets that are done with, and completes their requests."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ....verbs import Status
from ...lib.fifo import feed
from ...lib.logic import choose, named, registered
from ...lib.offer import offer
from ...shared.packets import is_reliable, qp_bits
from ...shared.qp_state import Change, QpState, look_ahead, one_hot, round_robin
from . import layouts
from .committer import written_on_commit
from .layouts import precedes

#: `COMPLETION`, without the bits of the status that are always 0.
SHORT_COMPLETION = data.StructLayout({"id": 16, "qp": 8, "status": layouts.STATUS_BITS})


class Retirer(wiring.Component):
    """Takes the oldest entry off a send queue every two cycles, from each queue pair in turn.

    A packet goes once it is acknowledged, once it is sent if it needs no ACK, and at once if its
    queue pair is flushing. As the specification asks, the first request that is flushed completes
    with the cause of the error, and the later ones with `WR_FLUSH_ERR`.

    Its stages are look, retire, describe and complete. Latency: `LATENCY` cycles.

    Members
    -------
    commits, discards : In
        From the committer.
    freed : Out
        The cells of each entry and of each discard.
    completions : Out
    retired : Out
        An entry has left its send queue, a cycle ago.
    broken : Out
        The request that broke off a message has completed.
    may_have_work : In
        One bit for each queue pair: look at it again.
    flushing : In
        One bit for each queue pair: retire everything.
    clear : In
        One bit for each queue pair: forget its state.
    views, freed_view : In
        Of this part's state, for others.
    committed, sent, acked : Out
        Views of the committer's, the scheduler's and the ACK processor's state.
    cause : Out
        A view of what the peer did to put a queue pair in error, or 0.
    """

    LATENCY = 4

    def __init__(self, config: Config, *, views: int) -> None:
        self._config = config
        qps = len(config.qp)
        super().__init__(
            {
                "commits": In(layouts.commits(config)),
                "discards": In(offer(layouts.discard_layout(config))),
                "freed": Out(stream.Signature(layouts.chain_layout(config), always_ready=True)),
                "completions": Out(feed(SHORT_COMPLETION)),
                "retired": Out(layouts.event(config)),
                "broken": Out(layouts.event(config)),
                **{name: In(qps) for name in ("may_have_work", "flushing", "clear")},
                "views": In(layouts.view(config, layouts.retired_layout(config))).array(views),
                "freed_view": In(layouts.view(config, layouts.freed_layout(config))),
                "committed": Out(layouts.view(config, layouts.committed_layout(config))),
                "sent": Out(layouts.view(config, layouts.sent_layout(config))),
                "acked": Out(layouts.view(config, layouts.acked_layout(config))),
                "cause": Out(layouts.view(config, layouts.CAUSE)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        cell, undelivered = self._retire(m)
        self._complete(m, *self._describe(m, cell, undelivered))
        return m

    def _retire(self, m: Module) -> tuple[Value, Value]:
        """Returns the entry's first cell and whether it is flushed, a cycle before `retired`."""
        config, commit = self._config, self.commits.payload
        qps = len(config.qp)
        states = QpState(m, "retired", layouts.retired_layout(config), self.clear)
        states.serve(self.views)
        acting = Signal()
        m.d.sync += acting.eq(~acting)
        has_turn = named(m, acting & self.completions.room, "has_turn")
        backlog = Signal(qps)
        qp, next_qp = round_robin(m, backlog, has_turn)
        for port in (self.committed, self.sent, self.acked):
            look_ahead(m, port, qp, next_qp)

        now, acked, sent = states.read(qp, next_qp), self.acked.state, self.sent.state
        undelivered_psn = Mux(is_reliable(config, qp), acked.unacked_psn, sent.unsent_psn)
        state = registered(m, now, "state")
        delivered = registered(m, precedes(config, now.packets, undelivered_psn), "delivered")
        # Flushing takes the retired packets past the delivered ones.
        overrun = registered(m, precedes(config, undelivered_psn, now.packets), "overrun")
        is_flushing = registered(m, choose(qp, self.flushing), "is_flushing")
        has_entry = precedes(config, now.entries, self.committed.state.entries)
        has_entry = registered(m, has_entry, "has_entry")
        entry = written_on_commit(
            m,
            "send_queues",
            self.commits,
            at=Cat(commit.index, commit.qp),
            read_at=Cat(now.entries[: len(commit.index)], qp),
            depth=layouts.queue_entries(config) * qps,
            cell=commit.descriptor.chain.first,
            is_packet=commit.is_packet,
            fills_receive=commit.is_packet & commit.descriptor.fills_receive,
        )

        has_work = named(m, has_entry & (delivered | is_flushing | ~entry.is_packet), "has_work")
        retires = named(m, has_turn & has_work, "retires")
        states.write(
            qp,
            when=retires,
            entries=state.entries + 1,
            packets=state.packets + entry.is_packet,
            receives=state.receives + entry.fills_receive,
        )
        idles = one_hot(qp, has_turn & ~has_work, qps)
        m.d.sync += backlog.eq(backlog & ~idles | self.may_have_work)
        m.d.sync += self.retired.valid.eq(retires)
        m.d.comb += self.retired.payload.qp.eq(registered(m, qp, "retired_qp"))
        return entry.cell, Mux(entry.is_packet, ~delivered, overrun)

    def _describe(
        self, m: Module, cell: Value, undelivered: Value
    ) -> tuple[Value, data.View, Value]:
        """A cycle after `retired` or a discard: that something has ended, what, and whether it
        was an entry. A discard takes a cycle that no entry needs."""
        commit = self.commits.payload
        outcome, chain = commit.descriptor.outcome, commit.descriptor.chain
        stored = written_on_commit(
            m,
            "descriptors",
            self.commits,
            at=chain.first,
            read_at=cell,
            depth=layouts.cell_count(self._config),
            id=outcome.id,
            status=outcome.status,
            ends_message=outcome.ends_message,
            last=chain.last,
            cells=chain.cells,
            breaks_message=commit.breaks_message,
            flushed=commit.flushed,
        )
        first_cell = registered(m, cell, "first_cell")
        undelivered = registered(m, undelivered, "undelivered")
        ended = Signal(self.discards.payload.shape(), reset_less=True)
        has_ended, was_entry = Signal(), Signal(reset_less=True)
        m.d.comb += self.discards.ready.eq(~self.retired.valid & self.completions.room)
        m.d.sync += [
            has_ended.eq(self.retired.valid | self.discards.valid & self.discards.ready),
            was_entry.eq(self.retired.valid),
            ended.eq(self.discards.payload),
            self.broken.valid.eq(self.retired.valid & stored.breaks_message),
        ]
        with m.If(self.retired.valid):
            m.d.sync += [
                *(ended.outcome[key].eq(stored[key]) for key in ("id", "status", "ends_message")),
                ended.outcome.qp.eq(self.retired.payload.qp),
                ended.chain.eq(Cat(first_cell, stored.last, stored.cells)),
                ended.flushed.eq(undelivered | stored.flushed),
            ]
        ending_qps = (self.retired.payload.qp, self.discards.payload.outcome.qp)
        m.d.comb += [
            self.cause.qp.eq(Mux(self.retired.valid, *ending_qps)),
            self.broken.payload.qp.eq(ended.outcome.qp),
        ]
        return has_ended, ended, was_entry

    def _complete(self, m: Module, has_ended: Value, ended: data.View, was_entry: Value) -> None:
        config = self._config
        states = QpState(m, "freed", layouts.freed_layout(config), self.clear)
        states.serve([self.freed_view])
        outcome = ended.outcome
        qp = outcome.qp[: qp_bits(config)]
        state = states.read(qp, self.cause.qp)
        cause = registered(m, self.cause.state.status, "cause")
        has_cause = named(m, (cause != 0) & ~state.reported, "has_cause")
        reports = has_cause & ended.flushed & outcome.ends_message
        states.write(
            qp,
            when=has_ended & (was_entry | ended.flushed),
            cells=Change(was_entry, state.cells + ended.chain.cells, state.cells),
            reported=state.reported | reports,
        )
        completion = self.completions.payload
        flush_status = Mux(has_cause, cause, Status.WR_FLUSH_ERR)
        m.d.comb += [
            self.freed.valid.eq(has_ended),
            self.freed.payload.eq(ended.chain),
            self.completions.valid.eq(has_ended & outcome.ends_message),
            completion.id.eq(outcome.id),
            completion.qp.eq(outcome.qp),
            completion.status.eq(Mux(ended.flushed, flush_status, outcome.status)),
        ]
