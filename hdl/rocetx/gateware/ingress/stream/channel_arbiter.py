"""Chooses the channel that the dispatcher serves."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ...lib.logic import choose, registered
from ...shared.qp_state import round_robin
from . import layouts

#: A channel's turn ends after this many chunks. Changing channels costs about three short chunks.
_TURN_CHUNKS = 16


class ChannelArbiter(wiring.Component):
    """A channel keeps its turn while it makes progress, up to `_TURN_CHUNKS`. Then the next one
    that may make progress has it. A wrong guess costs only a few cycles.

    Latency: 3 cycles from its flags to a `switch` that heeds them.

    Members
    -------
    empty : In
        The input buffer's.
    blocked : In
        It can send nothing. This and the next two have one bit for each queue pair.
    discarding : In
        Its chunks are thrown away, which nothing blocks.
    may_owe_record : In
        It needs a turn even if its channel is empty.
    acts, has_work, can_work : In
        The dispatcher decides in this cycle; it has found something to do; that need not wait.
    takes_chunk : In
        What it does is to take a chunk.
    switch, channel : Out
        As the input buffer needs them.
    next_channel : Out
        The `channel` of the next cycle.
    """

    def __init__(self, config: Config) -> None:
        self._channels = layouts.channels(config)
        super().__init__(
            {
                "empty": In(len(self._channels)),
                **{n: In(len(config.qp)) for n in ("blocked", "discarding", "may_owe_record")},
                **{name: In(1) for name in ("acts", "has_work", "can_work", "takes_chunk")},
                "switch": Out(1),
                **{n: Out(layouts.channel_bits(config)) for n in ("channel", "next_channel")},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if len(self._channels) == 1:
            return m
        wanting = Signal(len(self._channels))
        for number, (qp, *others) in enumerate(self._channels):
            has_data = ~self.empty[number]
            may_send = (has_data | self.may_owe_record[qp]) & ~self.blocked[qp]
            # Whose chunk is next in the shared channel is not known here.
            m.d.sync += wanting[number].eq(
                has_data if others else may_send | has_data & self.discarding[qp]
            )

        served = Signal(range(_TURN_CHUNKS))
        progressed = registered(m, self.acts & self.can_work, "progressed")
        m.d.sync += served.eq(Mux(self.switch, 0, served + (progressed & ~served.all())))
        elsewhere = Cat(wants & (self.channel != at) for at, wants in enumerate(wanting)).any()
        # Only a turn's first chunk is waited for. Else a trickle would keep the turn.
        has_begun = Signal()
        m.d.sync += has_begun.eq((has_begun | self.takes_chunk) & ~self.switch)
        may_end = registered(m, choose(self.channel, self.empty) | has_begun, "may_end")
        is_over = self.acts & Mux(self.can_work, served.all(), self.has_work | may_end)
        m.d.sync += self.switch.eq(is_over & registered(m, elsewhere, "others_want") & ~self.switch)
        m.d.comb += Cat(self.channel, self.next_channel).eq(
            Cat(round_robin(m, wanting, self.switch))
        )
        return m
