"""The ACK timer, joined with the parts that shorten it and with the RNR wait."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ....config import Config
from ....verbs import Status
from ...csr.settings import settings_port
from ...lib.logic import choose, named, registered
from ...shared.packets import is_reliable
from ...shared.qp_state import QpState, look_ahead, one_hot, qp_mask
from . import layouts
from .rnr_wait import RnrWait
from .round_trip import RoundTrip
from .tail_timer import TailTimer
from .tick import Tick, copied, psns_layout

_ELAPSED_BITS = 32


class Timers(wiring.Component):
    """The specification has a requester resend after its ACK timeout, or after the wait that an RNR
    NAK asks for, and give up when the retry count of that kind is spent.

    With `ack_timeout_cap`, there are three reasons to resend earlier: `RoundTrip` finds the ACK
    overdue, the `TailTimer` expires, or the silence reaches a multiple of the cap. Such an early
    resend spends no retry and does not restart `elapsed`, so the time before giving up is the same.

    All parts work on the queue pair that `Tick` visits, in the stages that `tick.visit` describes.

    Latency: `LATENCY` cycles from the copy to `retries_spent`, and one less to `timeout`.

    Members
    -------
    sequence_nak, rnr_nak : In
        From the ACK processor.
    departed : In
        A packet has just been sent, which `sent` shows only in the next cycle.
    paused : In
        One bit for each queue pair: its ACK timer stands still.
    throttled : In
        One bit for each queue pair: DCQCN has found its path congested, so it waits for the cap.
    clear : In
        One bit for each queue pair: forget its state.
    mac_stalled : In
        The MAC refuses a beat. A tick in which that never ends does not count.
    rnr_waiting : Out
        One bit for each queue pair that sits out an RNR NAK.
    timeout : Out
        Resend.
    retries_spent : Out
        Give up, with that `status`. It is repeated in each tick until the queue pair is in error.
    tick : Out
    sent, acked : Out
        Views of the scheduler's and the ACK processor's state.
    settings : Out
    """

    LATENCY = 4

    def __init__(self, config: Config) -> None:
        self._config = config
        qps = len(config.qp)
        keys = ("timeout", "retry_count", "rnr_retry", "ack_timeout_cap", "rnr_wait_cap")
        super().__init__(
            {
                "sequence_nak": In(layouts.event(config)),
                "rnr_nak": In(layouts.event(config, timer=5)),
                "departed": In(layouts.event(config)),
                "paused": In(qps),
                "throttled": In(qps),
                "clear": In(qps),
                "mac_stalled": In(1),
                "rnr_waiting": Out(qps),
                "timeout": Out(layouts.event(config)),
                "retries_spent": Out(layouts.event(config, status=layouts.STATUS_BITS)),
                "tick": Out(1),
                "sent": Out(layouts.view(config, layouts.sent_layout(config))),
                "acked": Out(layouts.view(config, layouts.acked_layout(config))),
                "settings": Out(settings_port(config, *keys)),
            }
        )
        self._tick = Tick(config)
        self._round_trip = RoundTrip(config)
        self._tail = TailTimer(config)
        self._rnr = RnrWait(config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ticks = self._tick
        m.submodules.round_trip_meter = round_trip = self._round_trip
        m.submodules.tail_timer = tail = self._tail
        m.submodules.rnr_wait = rnr = self._rnr
        config, visit, settings = self._config, self._tick.visit, self.settings.values
        layout = data.StructLayout(
            {
                # As of the last visit, to see progress.
                "unacked_psn": layouts.count_bits(config),
                # Ticks without progress, or of the RNR wait.
                "elapsed": _ELAPSED_BITS,
                # The bit of `elapsed` that changes once in each capped wait, at the last visit.
                "cap_phase": 1,
                "retries": 3,
            }
        )
        states = QpState(m, "timer", layout, self.clear, copied=True)

        # Copy.
        state = copied(m, visit, states.read(visit.qp), "state")
        elapsed, psns, got_nak = state.elapsed, self._copy_psns(m), self._copy_nak(m)
        timeout, cap = (registered(m, settings[key], key) for key in ("timeout", "ack_timeout_cap"))

        # Compare.
        progress = registered(m, psns.unacked != state.unacked_psn, "progress")
        outstanding = layouts.precedes(config, psns.unacked, psns.unsent)
        all_acked = ~registered(m, is_reliable(config, visit.qp) & outstanding, "outstanding")
        on_the_wire = layouts.precedes(config, psns.unacked, self.sent.state.next_psn)
        on_the_wire |= self.departed.valid & (self.departed.payload.qp == visit.qp)
        on_the_wire = registered(m, on_the_wire, "on_the_wire")
        unpaused = ~choose(visit.qp, self.paused) & self._tick.link_moved
        running = on_the_wire & registered(m, unpaused & ~rnr.waits, "may_run")
        may_hurry = registered(m, (cap != 0) & ~choose(visit.qp, self.throttled), "may_hurry")
        cap_phase, timed_out = (_bit_of(m, elapsed, exponent) for exponent in (cap, timeout))
        no_retry = registered(m, state.retries >= settings.retry_count, "no_retry")

        # Decide.
        timing = named(m, ~progress & ~all_acked & running, "timing")
        spends_retry = named(m, timing & timed_out, "spends_retry")
        begins_anew = named(m, rnr.ends | ~rnr.waits & (progress | all_acked), "begins_anew")
        restarts = named(m, begins_anew | rnr.begins | spends_retry, "restarts")
        with m.If(visit.decide):
            with m.If(restarts):
                m.d.sync += elapsed.eq(0)
            with m.If(progress | rnr.begins):
                m.d.sync += state.retries.eq(0)
        counts_on = registered(m, ~begins_anew & (rnr.waits | timing), "counts_on")
        is_early = may_hurry & (round_trip.overdue | round_trip.is_short & tail.expired)
        resends = Mux(timed_out, ~no_retry, is_early | (cap_phase != state.cap_phase))
        m.d.sync += self.timeout.valid.eq(visit.decide & timing & resends)
        spent = registered(m, spends_retry & no_retry | rnr.spent, "spent")
        last_cap_phase = registered(m, Mux(timing, cap_phase, state.cap_phase), "last_cap_phase")

        # Store.
        states.write(
            visit.stored_qp,
            when=visit.store & ~spent,
            unacked_psn=psns.unacked,
            elapsed=elapsed + counts_on,
            cap_phase=last_cap_phase & ~registered(m, restarts, "restarted"),
            retries=state.retries + registered(m, spends_retry, "spent_retry"),
        )
        m.d.sync += self.retries_spent.valid.eq(visit.store & spent)
        cause = Mux(rnr.waits, Status.RNR_RETRY_EXC_ERR, Status.RETRY_EXC_ERR)
        m.d.comb += [
            self.timeout.payload.qp.eq(visit.stored_qp),
            self.retries_spent.payload.qp.eq(registered(m, visit.stored_qp, "failed_qp")),
            self.retries_spent.payload.status.eq(registered(m, cause, "cause")),
            tail.runs.eq(running & ~got_nak),
        ]
        self._join_parts(m, psns, elapsed, progress, got_nak)
        return m

    def _copy_psns(self, m: Module) -> Signal:
        now, sent = Signal(psns_layout(self._config)), self.sent.state
        m.d.comb += [
            now.unacked.eq(self.acked.state.unacked_psn),
            now.next.eq(sent.next_psn),
            now.unsent.eq(sent.unsent_psn),
        ]
        return copied(m, self._tick.visit, now, "psns")

    def _copy_nak(self, m: Module) -> Value:
        """Whether the visited queue pair has had a sequence NAK since its last visit."""
        qps, visit = len(self.clear), self._tick.visit
        naks = Signal(qps)
        seen = one_hot(visit.qp, visit.copy, qps)
        m.d.sync += naks.eq(naks & ~seen | qp_mask(self.sequence_nak, qps))
        return copied(m, visit, choose(visit.qp, naks), "got_nak")

    def _join_parts(
        self, m: Module, psns: Value, elapsed: Value, progress: Value, got_nak: Value
    ) -> None:
        tick, round_trip, tail, rnr = self._tick, self._round_trip, self._tail, self._rnr
        look_ahead(m, self.sent, tick.visit.qp, tick.visit.next_qp)
        m.d.comb += [view.qp.eq(tick.visit.qp) for view in (self.acked, self.settings)]
        for part in (round_trip, tail, rnr):
            connect(m, tick.visit, part.visit)
            m.d.comb += part.clear.eq(self.clear)
        for part in (round_trip, rnr):
            m.d.comb += [part.elapsed.eq(elapsed), part.progress.eq(progress)]
        connect(m, flipped(self.rnr_nak), rnr.nak)
        m.d.comb += [
            tick.mac_stalled.eq(self.mac_stalled),
            self.tick.eq(tick.tick),
            tail.psns.eq(psns),
            round_trip.psns.eq(psns),
            round_trip.got_nak.eq(got_nak),
            round_trip.rnr_waits.eq(rnr.waits),
            round_trip.timed_out.eq(self.timeout.valid),
            rnr.rnr_retry.eq(self.settings.values.rnr_retry),
            rnr.cap.eq(self.settings.values.rnr_wait_cap),
            self.rnr_waiting.eq(rnr.waiting),
        ]


def _bit_of(m: Module, count: Value, exponent: Value) -> Value:
    """A cycle later: the bit that is worth 2^exponent. An exponent of 0 stands for no limit."""
    bits = Cat(Const(0, 1), count[1:])
    half = len(bits) // 2
    halves = Cat(choose(exponent[:-1], part) for part in (bits[:half], bits[half:]))
    return choose(registered(m, exponent[-1], "upper"), registered(m, halves, "halves"))
