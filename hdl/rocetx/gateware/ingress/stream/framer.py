"""The stages of stream input, joined up."""

from amaranth.hdl import Module, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ....config import Config
from ...lib.logic import registered
from ...shared.grants import grant_view
from ...shared.packets import sliced
from ..source.sizes import can_drop
from .dispatcher import Dispatcher
from .formatter import HeaderFormatter
from .input_buffer import InputBuffer
from .layouts import timed_beat_layout, trailing_gap_layout
from .payload_join import PayloadJoin
from .segmenter import MtuSegmenter
from .splitter import MessageSplitter


class Framer(wiring.Component):
    """MessageSplitter -> InputBuffer -> Dispatcher -> MtuSegmenter -> HeaderFormatter ->
    PayloadJoin.

    A header states its packet's length, which a stream gives last, so the payload waits in the
    input buffer. Nothing there depends on a connection: it can fill before there is one.

    Latency: 12 cycles from a beat with `tlast` to the first packet of its chunk, and 15 or
    more with an input FIFO.
    `settings_ports`, `increments` and `status` are as in `Part`.

    Members
    -------
    beats : In
        The source's stream.
    port_gaps : In
        The input buffer's, if it has that.
    ready : Out
        One bit for each queue pair: the source should go on giving it beats.
    packets, payload, outcomes : Out
        As `PayloadJoin`'s.
    requests_wait, segments_wait, flushing, grant, granted, hold
        As the dispatcher's.
    cut : In
        As the splitter's, or with an input FIFO the dispatcher's.
    idle : Out
        Nothing here was made from the settings. What waits in the input buffer does not count.
    is_time : Out
        With `timestamps`: `PayloadJoin`'s.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._splitter, self._input_buffer = MessageSplitter(config), InputBuffer(config)
        self._dispatcher, self._formatter = Dispatcher(config), HeaderFormatter(config)
        self.settings_ports = [self._dispatcher.settings, *self._formatter.settings_ports]
        self.increments: dict[str, Value] = {"STREAM_STRAY_BEATS": self._splitter.stray_beat}
        self.status: dict[str, Value] = {}
        if config.has_rc:
            self.increments["STREAM_UNCONNECTED"] = self._dispatcher.message_discarded
        if config.core.input_fifo_kib:
            self.increments["STREAM_OVERFLOWS"] = self._input_buffer.overflow
            self.status["fifo_peak"] = self._input_buffer.peak
        flags = ("requests_wait", "segments_wait", "flushing", "granted", "cut")
        port_gaps = In(stream.Signature(trailing_gap_layout(config)))
        super().__init__(
            {
                "beats": In(stream.Signature(timed_beat_layout(config))),
                "ready": Out(len(config.qp)),
                **sliced(config),
                **{name: In(len(config.qp)) for name in flags},
                "grant": Out(grant_view(config)),
                "hold": In(1),
                "idle": Out(1),
                **({"is_time": Out(1)} if config.core.timestamps else {}),
                **({"port_gaps": port_gaps} if can_drop(config) else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.splitter = splitter = self._splitter
        m.submodules.input_buffer = input_buffer = self._input_buffer
        m.submodules.dispatcher = dispatcher = self._dispatcher
        m.submodules.segmenter = segmenter = MtuSegmenter(config)
        m.submodules.formatter = formatter = self._formatter
        m.submodules.payload_join = payload_join = PayloadJoin(config)
        connect(m, flipped(self.beats), splitter.beats)
        self._store(m, splitter.delimited, input_buffer.delimited)
        connect(m, input_buffer.chunks, dispatcher.chunks)
        connect(m, input_buffer.trailing_gaps, dispatcher.trailing_gaps)
        if can_drop(config):
            connect(m, flipped(self.port_gaps), input_buffer.port_gaps)
        connect(m, dispatcher.grant, flipped(self.grant))
        connect(m, dispatcher.dispatched, segmenter.chunks)
        connect(m, segmenter.segments, formatter.segments)
        connect(m, formatter.commands, payload_join.commands)
        connect(m, payload_join.beats, input_buffer.beats)
        for name in sliced(config):
            connect(m, getattr(payload_join, name), flipped(getattr(self, name)))
        for name in ("hold", "requests_wait", "segments_wait", "flushing", "granted", "cut"):
            m.d.comb += getattr(dispatcher, name).eq(getattr(self, name))
        m.d.comb += [
            dispatcher.empty.eq(input_buffer.empty),
            dispatcher.settled.eq(input_buffer.settled),
            input_buffer.channel.eq(dispatcher.channel),
            input_buffer.gaps_wait.eq(self.segments_wait),
            input_buffer.switch.eq(dispatcher.switch),
            formatter.flushing.eq(self.flushing),
            self.idle.eq(dispatcher.idle & formatter.idle & payload_join.idle),
        ]
        if config.core.timestamps:
            m.d.comb += self.is_time.eq(payload_join.is_time)
        if config.core.input_fifo_kib:
            # Whole messages wait in this FIFO, so none is ever left open at the host.
            m.d.comb += self.ready.eq(~dispatcher.lacks_grant)
        else:
            m.d.comb += [self.ready.eq(input_buffer.ready), splitter.cut.eq(self.cut)]
        return m

    def _store(self, m: Module, beats: wiring.PureInterface, stored: wiring.PureInterface) -> None:
        if not self._config.core.input_fifo_kib:
            connect(m, beats, stored)
            return
        # Commit and rollback need a cycle of their own. An input FIFO always has `room`.
        m.d.comb += [
            beats.room.eq(stored.room),
            stored.valid.eq(registered(m, beats.valid, "has_beat", reset=True)),
            stored.payload.eq(registered(m, beats.payload.as_value(), "beat")),
        ]
