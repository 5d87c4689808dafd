"""Counts what the input FIFO drops, until that can be passed on in its place in the stream."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ...lib.logic import choose, named, registered
from ...lib.shallow import add, add_in_halves
from ...shared.packets import qp_bits
from ...shared.qp_state import QpState, one_hot
from ..source.sizes import can_drop
from .layouts import gap_layout, message_bits, trailing_gap_layout


class DropLedger(wiring.Component):
    """A gap is stored with its queue pair's next message that fits. If the channel runs empty
    first, the gap goes out by itself, so that the host need not wait for a message to hear of it.

    A gap can outgrow the short form that a message has room for. Its queue pair then goes on
    dropping until the channel is empty, which adds at most one FIFO to a loss of gigabytes.

    Latency: none to `gap`, and 1 cycle to the other outputs.

    Members
    -------
    ends : In
        Each message, in the cycle after its last beat: whether it was `dropped`, and the index of
        its `last_byte`.
        A source port that can drop adds two kinds of drop. One `from_port` is `port_gap`, which
        is there a cycle early. Of a `spoiled` message only the bytes count, since the port's next
        gap counts the message.
    follows_gap, gap : Out
        With a message on `ends` that was kept: what to store with it.
    empty : In
        One bit for each queue pair: its channel is empty. It is low by the time of a kept message.
    gaps_wait : In
        One bit for each queue pair: let no gap of it go out by itself. Each may become a packet,
        and a stalled host's must not fill the replay buffer.
    has_gap : Out
        One bit for each queue pair whose gap is still here.
    must_drop : Out
        One bit for each queue pair whose gap is too long for a message.
    trailing_gaps : Out
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        end = {"qp": qp_bits(config), "dropped": 1, "last_byte": message_bits(config)}
        port = {}
        if can_drop(config):
            end |= {"spoiled": 1, "from_port": 1}
            port["port_gap"] = In(gap_layout(config))
        super().__init__(
            {
                **port,
                "ends": In(stream.Signature(data.StructLayout(end), always_ready=True)),
                "follows_gap": Out(1),
                "gap": Out(gap_layout(config, short=True)),
                "empty": In(len(config.qp)),
                "gaps_wait": In(len(config.qp)),
                "has_gap": Out(len(config.qp)),
                "must_drop": Out(len(config.qp)),
                "trailing_gaps": Out(stream.Signature(trailing_gap_layout(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, ends, end = self._config, self.ends.valid, self.ends.payload
        qps = len(config.qp)
        gaps = QpState(m, "gaps", gap_layout(config), Signal(qps, name="never"))
        has_gap = self.has_gap

        # A message can end in every cycle, so trailing gaps are read through a port of their own.
        in_turn = Signal(range(qps))
        trailing = Signal(self.trailing_gaps.payload.shape(), reset_less=True)
        m.d.comb += self.trailing_gaps.payload.eq(trailing)
        looks = one_hot(in_turn, ~self.trailing_gaps.valid, qps)
        trails = named(m, looks & has_gap & self.empty & ~self.gaps_wait, "trails")
        with m.If(self.trailing_gaps.valid):
            m.d.sync += self.trailing_gaps.valid.eq(~self.trailing_gaps.ready)
        with m.Else():
            m.d.sync += [
                self.trailing_gaps.valid.eq(trails.any()),
                in_turn.eq(Mux(in_turn == qps - 1, 0, in_turn + 1)),
            ]

        # The wide enable has a register of its own, since the dispatcher's look waits for `valid`.
        is_free = Signal(init=1)
        m.d.sync += is_free.eq(Mux(is_free, ~trails.any(), self.trailing_gaps.ready))
        with m.If(is_free):
            m.d.sync += trailing.eq(Cat(in_turn, gaps.read(in_turn)))

        # A drop in the cycle in which a gap leaves begins the next one.
        stored, so_far = gaps.read(end.qp), Signal(gap_layout(config))
        goes_on: Value = self.follows_gap
        if can_drop(config):
            # One bit for each queue pair: it has a gap, or the bytes of a spoiled message.
            has_bytes = Signal(qps)
            goes_on = choose(end.qp, has_bytes & ~trails)
        m.d.comb += [
            self.follows_gap.eq(choose(end.qp, has_gap & ~trails)),
            so_far.eq(Mux(goes_on, stored, 0)),
            *(self.gap[name].eq(so_far[name]) for name, _ in self.gap.shape()),
        ]
        drops = named(m, ends & end.dropped, "drops")
        gaps.write(end.qp, when=drops, **self._grown(m, stored, goes_on))
        # The top bit warns in time: `must_drop` is two messages late, and they are far shorter.
        assert not len(self.gap.bytes) or message_bits(config) + 2 < len(self.gap.bytes)
        half_full = self.gap.messages[-1:].any() | self.gap.bytes[-1:].any()
        stays = ~trails & ~one_hot(end.qp, ends & ~end.dropped, qps)
        grows = counts = one_hot(end.qp, drops, qps)
        if can_drop(config):
            m.d.sync += has_bytes.eq(has_bytes & stays | grows)
            counts = Mux(end.spoiled, 0, grows)
            # Less than a quarter of the short form cannot take a gap from under half to beyond it.
            large = Cat(self.port_gap[name][field.width - 2 :] for name, field in self.gap.shape())
            half_full |= end.from_port & registered(m, large.any(), "is_large")
        m.d.sync += [
            has_gap.eq(has_gap & stays | counts),
            self.must_drop.eq(self.must_drop & stays | Mux(half_full, grows, 0)),
        ]
        return m

    def _grown(self, m: Module, gap: data.View, goes_on: Value) -> dict[str, Value]:
        """`goes_on` comes late, so it chooses behind the adders."""
        end, one = self.ends.payload, Const(1, 1)
        steps = {"messages": (Const(0, 1), one), "bytes": (end.last_byte, one)}
        if can_drop(self._config):
            steps = {
                "messages": (Mux(end.from_port, self.port_gap.messages, ~end.spoiled), ~one),
                "bytes": (Mux(end.from_port, self.port_gap.bytes, end.last_byte), ~end.from_port),
            }
        return {
            name: Mux(goes_on, add_in_halves(m, gap[name], *step), add(Const(0, 1), *step))
            for name, step in steps.items()
        }
