"""Keeps the newest grant of each queue pair."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...config import Config
from ..csr.settings import settings_port
from ..lib.logic import choose, named, registered
from ..lib.ram import Table
from ..shared.grants import GRANT_WORD, grant_view
from ..shared.packets import rx_events
from ..shared.qp_state import one_hot


class GrantKeeper(wiring.Component):
    """Takes a packet in every cycle. Each grant says all that the ones before it did, so only the
    one with the highest PSN counts, and a missing PSN is never asked for.

    Its stages are `received` and `judged`. Latency: `LATENCY` cycles to the four verdicts, and one
    more to `view`, `granted` and `cut`.

    Members
    -------
    rx_events : In
        From the parser.
    closed : In
        One bit for each queue pair: forget its grant, and take none.
    takes_grants : Out
        The packet's queue pair has the setting `ring_grants`.
    is_grant : Out
        It does, and the packet is a SEND Only of four bytes.
    is_foreign : Out
        With `is_grant`: it has another connection's tag.
    is_old : Out
        The packet, of whatever kind, has no higher PSN than the grant that is kept.
    view : In
        Of the kept grants.
    granted, cut : Out
        One bit for each queue pair: pulses when a grant is taken; when that has `cut`.
    settings : Out
    """

    LATENCY = 2

    def __init__(self, config: Config) -> None:
        self._qps = qps = len(config.qp)
        super().__init__(
            {
                "rx_events": In(rx_events(config)),
                "closed": In(qps),
                **{name: Out(1) for name in ("takes_grants", "is_grant", "is_foreign", "is_old")},
                "view": In(grant_view(config)),
                "granted": Out(qps),
                "cut": Out(qps),
                "settings": Out(settings_port(config, "ring_grants", "ring_tag")),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        event, settings, qps = self.rx_events.payload, self.settings.values, self._qps
        # `stop` steers the dispatcher's look, for which a RAM's output comes too late.
        has_grant, stops = Signal(qps), Signal(qps)
        psns = Table(m, "grant_psns", len(event.psn), [0] * qps)
        limits = Table(m, "limits", GRANT_WORD["limit"].width, [0] * qps)

        # The resets keep these out of the parser's shift register, whose output is slow.
        qp = registered(m, event.qp, "received_qp", reset=True)
        psn = registered(m, event.psn, "received_psn", reset=True)
        word = GRANT_WORD(registered(m, Cat(event.msn, event.syndrome), "received_word"))
        is_word = registered(m, self.rx_events.valid & event.is_word, "is_word", reset=True)
        m.d.comb += self.settings.qp.eq(qp)
        m.d.sync += [
            self.takes_grants.eq(settings.ring_grants),
            self.is_grant.eq(is_word & settings.ring_grants),
            self.is_foreign.eq(word.tag != settings.ring_tag),
        ]

        judged_qp, judged_psn = registered(m, qp, "judged_qp"), registered(m, psn, "judged_psn")
        judged = GRANT_WORD(registered(m, word.as_value(), "judged_word"))
        taken = named(m, self.is_grant & ~self.is_foreign & ~self.is_old, "taken")
        # The grant just ahead in the pipeline is not in the table yet.
        follows_taken = registered(m, taken & (qp == judged_qp), "follows_taken")
        after_kept = registered(m, _precedes(psns.read(qp), psn), "after_kept")
        after_taken = registered(m, _precedes(judged_psn, psn), "after_taken")
        is_newer = Mux(follows_taken, after_taken, after_kept)
        had_grant = registered(m, choose(qp, has_grant), "had_grant") | follows_taken
        was_open = registered(m, ~choose(qp, self.closed), "was_open", reset=True)
        m.d.comb += self.is_old.eq(had_grant & was_open & ~is_newer)

        psns.write(judged_qp, judged_psn, when=taken)
        limits.write(judged_qp, judged.limit, when=taken)
        granted = named(m, one_hot(judged_qp, taken, qps) & ~self.closed, "newly_granted")
        m.d.sync += [
            has_grant.eq(has_grant & ~self.closed | granted),
            stops.eq(stops & ~self.closed & ~granted | Mux(judged.stop, granted, 0)),
            self.granted.eq(granted),
            self.cut.eq(Mux(judged.cut, granted, 0)),
        ]
        # The limit goes to a carry chain, and means nothing without `valid`.
        flags = (choose(self.view.qp, each) for each in (has_grant, stops))
        m.d.comb += self.view.state.eq(Cat(*flags, limits.read(self.view.qp)))
        return m


def _precedes(first: Value, second: Value) -> Value:
    """`first < second`, for PSNs, which wrap."""
    return (first - second)[len(first) - 1]
