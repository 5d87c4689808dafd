"""Chooses the next packet to send."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ...lib.logic import choose, named, registered
from ...lib.shallow import less
from ...responder import responses
from ...shared.packets import is_reliable, tx_events
from ...shared.qp_state import QpState, look_ahead, one_hot, round_robin
from . import layouts
from .committer import written_on_commit
from .layouts import precedes


class Scheduler(wiring.Component):
    """Gives the queue pairs a packet each in turn. It looks at one in the first cycle, and acts
    in the second, so it makes a job at most every second cycle.

    Recovery is go-back-N: `rewind` sets a queue pair's next PSN back to the oldest that is not
    acknowledged. Out of credit, a queue pair sends one *limited* packet once everything before it
    is acknowledged, and waits for the ACK, which brings new credits.

    Latency: 2 cycles from the look to the job, and `LATENCY` to the new state.

    Members
    -------
    commits : In
        From the committer, to index the packets by PSN.
    responses, probes : In
        These go before the packets from the buffer, in that order.
    jobs : Out
        Every packet that is to be sent.
    may_issue : In
        A job may follow in the next cycle.
    tx_events : Out
        With `jobs`, for those from the buffer.
    retransmits : Out
        With `tx_events`: this packet has been sent before.
    may_send : In
        From flow control. This and the next five have one bit for each queue pair. When it is low,
        no packet from the buffer follows in the next cycle.
    blocked : In
        It sits out an RNR NAK, or is halted. This takes effect one cycle later than `may_send`.
    enqueued : In
        Pulses one cycle after a packet joins the send queue.
    credit_update : In
        Pulses on an ACK or a retired packet, and clears the credit stall.
    rewind : In
        On a NAK, a timeout, or the end of a restart.
    clear : In
        Forget its state.
    views : In
        Of this part's state, for others.
    committed, acked, retired : Out
        Views of the committer's, the ACK processor's and the retirer's state.
    """

    LATENCY = 3

    def __init__(self, config: Config, *, views: int) -> None:
        self._config = config
        flags = ("may_send", "blocked", "enqueued", "credit_update", "rewind", "clear")
        super().__init__(
            {
                "commits": In(layouts.commits(config)),
                "responses": In(responses(config)),
                "probes": In(layouts.probes(config)),
                "jobs": Out(layouts.jobs(config)),
                "may_issue": In(1),
                "tx_events": Out(tx_events(config)),
                "retransmits": Out(1),
                **{name: In(len(config.qp)) for name in flags},
                "views": In(layouts.view(config, layouts.sent_layout(config))).array(views),
                "committed": Out(layouts.view(config, layouts.committed_layout(config))),
                "acked": Out(layouts.view(config, layouts.acked_layout(config))),
                "retired": Out(layouts.view(config, layouts.retired_layout(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        qps = len(config.qp)
        states = QpState(m, "sent", layouts.sent_layout(config), self.clear)
        states.serve(self.views)

        acting = Signal()
        m.d.sync += acting.eq(~acting)
        may_act = acting & self.may_issue
        preempted = named(m, self.responses.valid | self.probes.valid, "preempted")
        has_turn = named(m, may_act & ~preempted, "has_turn")
        backlog, credit_stalled, rewind_due = Signal(qps), Signal(qps), Signal(qps)
        # This only steers the turns, so it may be a cycle late.
        is_free = registered(m, self.may_send & ~self.blocked, "is_free")
        qp, next_qp = round_robin(m, backlog & ~credit_stalled & is_free, has_turn)
        for port in (self.committed, self.acked, self.retired):
            look_ahead(m, port, qp, next_qp)

        # The decision waits for a block RAM, which leaves no time to steer the whole state. So
        # that is stored in the next look's cycle, and handed to that look directly.
        update = Signal(layouts.sent_layout(config), reset_less=True)
        stores, bypasses = Signal(), Signal()
        updated_qp = registered(m, qp, "updated_qp")
        states.write(updated_qp, when=stores, **{name: update[name] for name, _ in update.shape()})

        # Look.
        now, acked = Signal(update.shape()), self.acked.state
        m.d.comb += now.eq(Mux(bypasses, update, states.read(qp, next_qp)))
        entry = self._entry(m, Cat(now.next_psn[: layouts.queue_bits(config)], qp))
        state = registered(m, now, "state")
        chosen = registered(m, one_hot(qp, Const(1), qps), "chosen")
        unacked_psn = registered(m, acked.unacked_psn, "unacked_psn")
        is_blocked = registered(m, choose(qp, self.blocked), "is_blocked")
        # The packets behind the next one: -1 if there is no next one.
        further = (self.committed.state.packets + ~now.next_psn)[: layouts.count_bits(config)]
        further = registered(m, further, "further")
        is_new = ~registered(m, precedes(config, now.next_psn, now.unsent_psn), "is_replay")
        rewinds = registered(m, choose(qp, rewind_due), "rewinds")
        # An ACK that arrives during a replay skips what it covers.
        overtaken = is_reliable(config, qp) & precedes(config, now.next_psn, acked.unacked_psn)
        jumps = named(m, rewinds | registered(m, overtaken, "overtaken"), "jumps")
        is_limited, waits_for_ack = self._check_credits(m, now, state, entry)

        # Act.
        has_packet, has_more = ~further[-1], further.any()
        lacks_credit = named(m, is_new & waits_for_ack, "lacks_credit")
        may_go = has_packet & ~is_blocked & (chosen & self.may_send).any()
        sends = named(m, has_turn & ~jumps & ~lacks_credit & may_go, "sends")
        sends_new = named(m, ~jumps & is_new, "sends_new")
        following_psn = named(m, state.next_psn + 1, "following_psn")
        takes_credit = sends_new & entry.needs_receive
        changes = named(m, sends | has_turn & jumps, "changes")
        m.d.sync += [
            stores.eq(changes),
            bypasses.eq(changes & (next_qp == qp)),
            update.next_psn.eq(Mux(jumps, unacked_psn, following_psn)),
            update.unsent_psn.eq(Mux(sends_new, following_psn, state.unsent_psn)),
            update.receives.eq(Mux(takes_credit, state.receives + 1, state.receives)),
            update.limited.eq(Mux(sends_new, is_limited, state.limited)),
        ]
        emptied = Mux(has_turn & ~has_packet | sends & ~has_more, chosen, 0)
        stalls = Mux(acting & has_packet & lacks_credit, chosen, 0)
        rewound = Mux(has_turn & rewinds, chosen, 0)
        unstalls = self.credit_update | rewind_due | self.clear
        m.d.sync += [
            credit_stalled.eq((credit_stalled | stalls) & ~unstalls),
            backlog.eq(backlog & ~emptied | self.enqueued | rewind_due),
            rewind_due.eq((rewind_due & ~rewound | self.rewind) & ~self.clear),
            self.jobs.valid.eq(sends | may_act & preempted),
            self.tx_events.valid.eq(sends),
            self.retransmits.eq(sends & ~is_new),
        ]
        m.d.comb += [
            self.responses.ready.eq(may_act),
            self.probes.ready.eq(may_act & ~self.responses.valid),
        ]
        self._describe_job(m, qp, state.next_psn, entry)
        return m

    def _check_credits(
        self, m: Module, now: data.View, state: data.View, entry: data.View
    ) -> tuple[Value, Value]:
        """A cycle after `now`: whether a new packet would be limited, and whether it must wait.

        An ACK's credits count from the message that it acknowledges, so those in use are the
        receives that sent packets need, less those that retired packets have filled.
        """
        acked = self.acked.state
        in_use = (now.receives - self.retired.state.receives)[: len(acked.credits_n)]
        in_use = registered(m, in_use, "credits_in_use")
        credits = registered(m, ~acked.credits_n, "credits")
        outstanding = precedes(self._config, acked.unacked_psn, now.unsent_psn)
        is_limited = named(m, entry.needs_receive & ~less(in_use, credits), "is_limited")
        follows_limited = state.limited & less(credits, in_use)
        outstanding = registered(m, outstanding, "has_outstanding")
        return is_limited, outstanding & (is_limited | follows_limited)

    def _describe_job(self, m: Module, qp: Value, psn: Value, entry: data.View) -> None:
        job = Signal(self.jobs.payload.shape(), reset_less=True)
        response, probe = self.responses.payload, self.probes.payload
        m.d.sync += [job.cell.eq(entry.cell), job.nak.eq(response.nak)]
        m.d.sync += [job.length.eq(0), job.response.eq(0), job.probe.eq(0)]
        with m.If(self.responses.valid):
            m.d.sync += [job.qp.eq(response.qp), job.psn.eq(response.psn), job.response.eq(1)]
        with m.Elif(self.probes.valid):
            m.d.sync += [job.qp.eq(probe.qp), job.psn.eq(probe.psn), job.probe.eq(1)]
        with m.Else():
            m.d.sync += [job.qp.eq(qp), job.psn.eq(psn), job.length.eq(entry.length)]
        m.d.comb += [
            self.jobs.payload.eq(job),
            self.tx_events.payload.qp.eq(job.qp),
            self.tx_events.payload.length.eq(job.length),
            self.tx_events.payload.extensions.eq(registered(m, entry.extensions, "extensions")),
        ]

    def _entry(self, m: Module, at: Value) -> data.View:
        """A cycle later: what was committed for a packet, by PSN and queue pair."""
        commit = self.commits.payload
        descriptor = commit.descriptor
        return written_on_commit(
            m,
            "index",
            self.commits,
            at=Cat(commit.psn, commit.qp),
            read_at=at,
            depth=layouts.queue_entries(self._config) * len(self._config.qp),
            cell=descriptor.chain.first,
            length=descriptor.length,
            needs_receive=descriptor.needs_receive,
            extensions=descriptor.extensions,
        )
