"""Puts each descriptor into its queue pair's send queue, or discards it."""

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ...lib.logic import choose, named, registered
from ...lib.offer import offer
from ...lib.ram import block_ram
from ...shared.packets import is_reliable, qp_bits
from ...shared.qp_state import QpState
from . import layouts


class Committer(wiring.Component):
    """Gives each good packet its PSN. It looks at a descriptor in one cycle, and acts in the next.

    A flushed request waits here until those before it have been flushed too: completions must
    keep the order of the requests. A descriptor also waits for a full send queue, but `Occupancy`
    stops a queue pair's packets before that, so that it holds up no other's.

    Latency: `LATENCY` cycles from a descriptor, or from `refusing`, to the new state.

    Members
    -------
    descriptors : In
    commits : Out
        Those that join a send queue: good packets, and the ends of failed requests.
    discards : Out
        All others, for the retirer to free their cells.
    refusing : In
        One bit for each queue pair: flush its descriptors.
    clear : In
        One bit for each queue pair: forget its state.
    views : In
        Of this part's state, for others.
    retired : Out
        A view of the retirer's state.
    """

    LATENCY = 2

    def __init__(self, config: Config, *, views: int) -> None:
        self._config = config
        qps = len(config.qp)
        super().__init__(
            {
                "descriptors": In(stream.Signature(layouts.descriptor_layout(config))),
                "commits": Out(layouts.commits(config)),
                "discards": Out(offer(layouts.discard_layout(config))),
                "refusing": In(qps),
                "clear": In(qps),
                "views": In(layouts.view(config, layouts.committed_layout(config))).array(views),
                "retired": Out(layouts.view(config, layouts.retired_layout(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, descriptor = self._config, self.descriptors.payload
        outcome = descriptor.outcome
        qp = outcome.qp[: qp_bits(config)]
        states = QpState(m, "committed", layouts.committed_layout(config), self.clear)
        states.serve(self.views)
        m.d.comb += self.retired.qp.eq(qp)

        # Look.
        now = states.read(qp)
        refused = named(m, descriptor.qp_exists & choose(qp, self.refusing), "refused")
        is_good = named(m, outcome.good & ~now.broken, "is_good")
        joins = descriptor.qp_exists & ~refused & (is_good | outcome.ends_message)
        discarding = Signal()
        looks = self.descriptors.valid & ~self.commits.valid & ~discarding
        commits = looks & joins
        if layouts.queue_can_fill(config):
            commits &= ~self._is_full(now)
        m.d.sync += [self.commits.valid.eq(commits), discarding.eq(looks & ~joins)]

        # Act.
        state, is_packet = registered(m, now, "state"), registered(m, is_good, "is_packet")
        flushed = registered(m, refused, "flushed")
        # The comparison takes a cycle of its own, so its result is right from the second look on.
        retired = registered(m, self.retired.state.entries, "retired")
        has_entries = registered(m, layouts.precedes(config, retired, state.entries), "has_entries")
        again = registered(m, discarding & ~self.descriptors.ready, "again", cycles=2, reset=True)
        waits = flushed & outcome.ends_message & (has_entries | ~again)
        in_message = Signal()
        commit, discard = self.commits.payload, self.discards.payload
        m.d.comb += [
            commit.qp.eq(qp),
            commit.index.eq(state.entries),
            commit.psn.eq(state.packets),
            commit.descriptor.eq(descriptor),
            commit.is_packet.eq(is_packet),
            # RC has no way to abandon a message whose first packet may have been sent.
            commit.breaks_message.eq(in_message & ~is_packet & is_reliable(config, qp)),
            commit.flushed.eq(state.broken),
            self.discards.valid.eq(discarding & ~waits),
            discard.outcome.eq(outcome),
            discard.chain.eq(descriptor.chain),
            discard.flushed.eq(flushed),
            self.descriptors.ready.eq(
                self.commits.valid | self.discards.valid & self.discards.ready
            ),
        ]
        states.write(
            qp,
            when=self.commits.valid,
            entries=state.entries + 1,
            packets=state.packets + is_packet,
            cells=state.cells + descriptor.chain.cells,
            broken=state.broken | commit.breaks_message,
        )
        with m.If(self.descriptors.ready):
            m.d.sync += in_message.eq((in_message | self.commits.valid) & ~outcome.ends_message)
        return m

    def _is_full(self, state: data.View) -> Value:
        """The counts are then a whole queue apart. A subtraction would take longer."""
        bits = layouts.queue_bits(self._config)
        return (state.entries ^ self.retired.state.entries)[: bits + 1] == 1 << bits


def written_on_commit(
    m: Module,
    name: str,
    commits: stream.Interface,
    *,
    at: Value,
    read_at: Value,
    depth: int,
    **fields: Value,
) -> data.View:
    """A block RAM that stores `fields` with each commit. Gives them a cycle after `read_at`."""
    layout = data.StructLayout({field: len(value) for field, value in fields.items()})
    m.submodules[name] = ram = block_ram(layout.size, depth)
    writer, reader = ram.write_port(), ram.read_port()
    m.d.comb += [
        writer.en.eq(commits.valid),
        writer.addr.eq(at),
        writer.data.eq(Cat(fields.values())),
        reader.addr.eq(read_at),
    ]
    return data.View(layout, reader.data)
