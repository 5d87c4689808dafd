"""The parts of the RC requester, joined up. docs/internals/rc.md follows a packet through them."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out, PureInterface, connect, flipped

from ....config import Config
from ...lib.fifo import Fifo, feed
from ...lib.logic import registered
from ...responder import responses
from ...shared.packets import OUTCOME, packet_layout, payload_layout, rx_events, tx_events
from ...shared.part import Part
from ...shared.qp_state import qp_mask
from ...shared.work_requests import COMPLETION
from . import layouts
from .ack_processor import AckProcessor
from .allocator import CellAllocator
from .committer import Committer
from .occupancy import Occupancy
from .prober import Prober
from .replay_buffer import ReplayBuffer
from .retirer import SHORT_COMPLETION, Retirer
from .scheduler import Scheduler
from .supervisor import Supervisor
from .timers import Timers

#: The supervisor's round. `empty` must be true by its end, and so must every part be done with
#: what it read of a queue pair's state before the round began.
SETTLING_CYCLES = max(
    Committer.LATENCY + Occupancy.EMPTY_LATENCY,
    *(part.LATENCY for part in (Scheduler, AckProcessor, Timers, Retirer)),
)
_SUPERVISED = ("error", "halted", "flushing", "refusing")


class RcRequester(Part):
    """Keeps the packets of all queue pairs in one buffer until they are acknowledged, or, on UC
    and UD, sent. Each kind of state has one writer, and the other parts only look at it.

    Latency: 10 or 11 cycles from a packet's outcome to `o`, in an idle core with one queue pair.

    Members
    -------
    i, payload_in, outcomes : In
        Packets from the ingress.
    o, payload_out : Out
        Packets for the header inserter, with their PSNs.
    beat_taken, frame_built : In
        The header inserter has used a beat of payload; it has finished a frame.
    frame_passed, mac_stalled : In
        The TX arbiter has taken such a frame's last beat; the MAC refuses a beat of any frame.
    completions : Out
        One for each work request.
    tx_events : Out
        For flow control.
    rx_events : In
        From the parser.
    responses : In
        The responder's ACKs and NAKs, which leave among the packets.
    tick : Out
        Pulses every 4.096 µs.
    progress : In
        A view for RDMA CM, which follows its `qp` within 2 cycles, in a core that can resume.
    input_idle : In
        No request is between the ingress's look at the settings and `i`.
    hold_input : Out
        The ingress must begin nothing, so that it becomes `input_idle`.
    hold, drained : In, Out
        Let no packet go, since the settings are about to change; none is on its way out.

    The others have one bit for each queue pair.

    may_send, paused, throttled : In
        From flow control. Only `paused` stops the ACK timer.
    connected : In
        Without it, the queue pair halts.
    restart : In
        Halt, and go on with the new settings once this has fallen.
    retain : In
        Keep the packets through a halt, instead of flushing them and forgetting everything.
    probe_request, probe_pending : In, Out
        The prober's `request` and `pending`.
    accepts_requests : Out
        The ingress may read a request's settings.
    accepts_segments : Out
        The ingress may make another packet.
    ready : Out
        The source may begin another message.
    error, halted, flushing, refusing : Out
        The supervisor's.
    """

    def __init__(self, config: Config) -> None:
        qps = len(config.qp)
        packets = stream.Signature(packet_layout(config))
        pulses = ("beat_taken", "frame_built", "frame_passed", "mac_stalled", "input_idle", "hold")
        from_flow_control = ("may_send", "paused", "throttled")
        inputs = (*from_flow_control, "connected", "restart", "retain", "probe_request")
        outputs = ("accepts_requests", "accepts_segments", "ready", *_SUPERVISED)
        super().__init__(
            config,
            {
                "i": In(packets),
                "payload_in": In(feed(payload_layout(config))),
                "outcomes": In(feed(OUTCOME)),
                "o": Out(packets),
                "payload_out": Out(feed(payload_layout(config))),
                "completions": Out(stream.Signature(COMPLETION)),
                "tx_events": Out(tx_events(config)),
                "rx_events": In(rx_events(config)),
                "responses": In(responses(config)),
                "progress": In(layouts.view(config, layouts.progress_layout(config))),
                **{name: In(1) for name in pulses},
                **{name: Out(1) for name in ("tick", "drained", "hold_input")},
                **{name: In(qps) for name in inputs},
                **{name: Out(qps) for name in (*outputs, "probe_pending")},
            },
        )
        self._config = config
        self._allocator = CellAllocator(config)
        self._descriptors = Fifo(
            layouts.descriptor_layout(config), depth=layouts.DESCRIPTOR_FIFO_DEPTH
        )
        self._committer = Committer(config, views=3)
        self._scheduler = Scheduler(config, views=3)
        self._prober = Prober(config)
        self._buffer = ReplayBuffer(config)
        self._ack_processor = AckProcessor(config, views=4 + config.can_resume)
        self._timers = Timers(config)
        self._retirer = Retirer(config, views=3 + config.can_resume)
        self._occupancy = Occupancy(config)
        self._supervisor = Supervisor(config, settling_cycles=SETTLING_CYCLES)
        readers = (self._ack_processor, self._timers, self._buffer)
        self.settings_ports = [part.settings for part in readers]
        self.status = {"cause": self._supervisor.cause.state.status}
        self.increments = {
            "RETRANSMITTED": self._scheduler.retransmits,
            "SEQUENCE_NAKS": self._ack_processor.sequence_nak.valid,
            "RNR_NAKS": self._ack_processor.rnr_nak.valid,
            "ACK_TIMEOUTS": self._timers.timeout.valid,
            "STALE_ANSWERS": self._ack_processor.ignored,
        }

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.allocator = self._allocator
        m.submodules.descriptors = self._descriptors
        m.submodules.committer = self._committer
        m.submodules.scheduler = self._scheduler
        m.submodules.prober = self._prober
        m.submodules.buffer = self._buffer
        m.submodules.ack_processor = self._ack_processor
        m.submodules.timers = self._timers
        m.submodules.retirer = self._retirer
        m.submodules.occupancy = self._occupancy
        m.submodules.supervisor = self._supervisor
        self._join_way_in(m)
        self._join_way_out(m)
        self._join_recovery(m)
        self._join_completion(m)
        self._join_supervisor(m)
        self._join_views(m)
        return m

    def _join_way_in(self, m: Module) -> None:
        """A packet is stored, and joins its send queue."""
        allocator, buffer, occupancy = self._allocator, self._buffer, self._occupancy
        connect(m, flipped(self.i), allocator.packets)
        connect(m, flipped(self.payload_in), allocator.payload)
        connect(m, flipped(self.outcomes), allocator.outcomes)
        connect(m, allocator.descriptors, self._descriptors.i)
        connect(m, self._descriptors.o, self._committer.descriptors)
        connect(m, allocator.link, buffer.link)
        for listener in (self._scheduler, self._retirer, occupancy):
            connect(m, self._committer.commits, listener.commits)
        m.d.comb += [
            buffer.stored_packet.en.eq(self.i.valid),
            buffer.stored_packet.addr.eq(allocator.cell),
            buffer.stored_packet.data.eq(self.i.payload),
            buffer.stored_beat.en.eq(self.payload_in.valid),
            buffer.stored_beat.addr.eq(Cat(allocator.beat, allocator.cell)),
            buffer.stored_beat.data.eq(self.payload_in.payload.data),
            occupancy.free_cells.eq(allocator.free_cells),
            occupancy.input_qp.eq(self.i.payload.qp),
            self.accepts_segments.eq(occupancy.within_share),
            self.ready.eq(occupancy.ready),
        ]

    def _join_way_out(self, m: Module) -> None:
        """The scheduler makes a job of it, or of a response or a probe."""
        scheduler, prober, buffer = self._scheduler, self._prober, self._buffer
        connect(m, flipped(self.responses), scheduler.responses)
        connect(m, prober.probes, scheduler.probes)
        connect(m, scheduler.jobs, buffer.jobs)
        connect(m, scheduler.tx_events, flipped(self.tx_events))
        connect(m, buffer.packets, flipped(self.o))
        connect(m, buffer.payload, flipped(self.payload_out))
        held = registered(m, self.hold, "held")
        m.d.comb += [
            buffer.beat_taken.eq(self.beat_taken),
            scheduler.may_send.eq(self.may_send),
            scheduler.may_issue.eq(buffer.may_issue & ~held),
            prober.request.eq(self.probe_request),
            prober.paused.eq(self.paused),
            prober.job_issued.eq(scheduler.jobs.valid),
            prober.frame_passed.eq(self.frame_passed),
            prober.mac_stalled.eq(self.mac_stalled),
            self.probe_pending.eq(prober.pending),
        ]
        issued, done = self._allocator.jobs_issued, self._allocator.jobs_done
        m.d.sync += [issued.eq(issued + scheduler.jobs.valid), done.eq(done + self.frame_built)]
        m.d.sync += self.drained.eq(self.hold & held & (issued == done) & ~scheduler.jobs.valid)

    def _join_recovery(self, m: Module) -> None:
        """What follows from ACKs, NAKs and timeouts."""
        acks, timers, scheduler = self._ack_processor, self._timers, self._scheduler
        qps, supervisor = len(self.paused), self._supervisor
        connect(m, flipped(self.rx_events), acks.rx_events)
        connect(m, acks.sequence_nak, timers.sequence_nak)
        connect(m, acks.rnr_nak, timers.rnr_nak)
        sequence_nak, rnr_nak, timeout, acknowledged, retired, sent = (
            qp_mask(event, qps)
            for event in (
                *(acks.sequence_nak, acks.rnr_nak, timers.timeout),
                *(acks.acknowledged, self._retirer.retired, scheduler.tx_events),
            )
        )
        enqueued = registered(m, qp_mask(self._committer.commits, qps), "enqueued")
        # Like `enqueued`, it must not come before the state that it tells of.
        sent = registered(m, sent, "sent")
        to_flush = supervisor.flushing & ~self._occupancy.empty
        m.d.comb += [
            scheduler.rewind.eq(sequence_nak | rnr_nak | timeout | supervisor.reset),
            scheduler.enqueued.eq(enqueued),
            scheduler.credit_update.eq(acknowledged | retired),
            scheduler.blocked.eq(timers.rnr_waiting | supervisor.halted),
            self._retirer.may_have_work.eq(enqueued | acknowledged | sent | to_flush),
            timers.departed.valid.eq(scheduler.tx_events.valid),
            timers.departed.payload.qp.eq(scheduler.tx_events.payload.qp),
            timers.paused.eq(self.paused | supervisor.halted),
            timers.throttled.eq(self.throttled),
            timers.mac_stalled.eq(self.mac_stalled),
            self.tick.eq(timers.tick),
        ]

    def _join_completion(self, m: Module) -> None:
        """Its cells are freed, and its request completes."""
        m.submodules.completions = completions = Fifo(SHORT_COMPLETION)
        connect(m, self._committer.discards, self._retirer.discards)
        connect(m, self._retirer.freed, self._allocator.freed)
        connect(m, self._retirer.completions, completions.i)
        m.d.comb += [
            self.completions.valid.eq(completions.o.valid),
            self.completions.payload.eq(completions.o.payload),
            completions.o.ready.eq(self.completions.ready),
        ]

    def _join_supervisor(self, m: Module) -> None:
        supervisor, acks, retirer = self._supervisor, self._ack_processor, self._retirer
        connect(m, acks.fatal_nak, supervisor.fatal_nak)
        connect(m, self._timers.retries_spent, supervisor.retries_spent)
        connect(m, retirer.broken, supervisor.broken)
        for part in (self._committer, self._scheduler, acks, retirer):
            m.d.comb += part.clear.eq(supervisor.clear)
        for part in (acks, self._prober):
            m.d.comb += part.halted.eq(supervisor.halted)
        for name in (*_SUPERVISED, "hold_input"):
            m.d.comb += getattr(self, name).eq(getattr(supervisor, name))
        fifo = self._descriptors
        entered, left = (
            Signal(range(2 * layouts.DESCRIPTOR_FIFO_DEPTH), name=f"descriptors_{name}")
            for name in ("entered", "left")
        )
        with m.If(fifo.i.valid):
            m.d.sync += entered.eq(entered + 1)
        with m.If(fifo.o.valid & fifo.o.ready):
            m.d.sync += left.eq(left + 1)
        m.d.comb += [
            self._committer.refusing.eq(supervisor.refusing),
            self._timers.clear.eq(supervisor.reset),
            retirer.flushing.eq(supervisor.flushing),
            supervisor.restart.eq(self.restart),
            supervisor.retain.eq(self.retain),
            supervisor.connected.eq(self.connected),
            supervisor.empty.eq(self._occupancy.empty),
            self._occupancy.flushing.eq(supervisor.flushing),
            supervisor.input_idle.eq(self.input_idle & (entered == left)),
            supervisor.cause.qp.eq(self.status_qp),
            self.accepts_requests.eq(supervisor.accepting),
        ]

    def _join_views(self, m: Module) -> None:
        """Who owns each kind of state, and who reads it."""
        committer, scheduler, retirer = self._committer, self._scheduler, self._retirer
        acks, timers, occupancy = self._ack_processor, self._timers, self._occupancy
        acked, retired = self._show_progress(m)
        for owner, readers in (
            (committer, (scheduler.committed, retirer.committed, occupancy.committed)),
            (scheduler, (acks.sent, timers.sent, retirer.sent)),
            (acks, (scheduler.acked, timers.acked, retirer.acked, self._prober.acked, *acked)),
            (retirer, (committer.retired, scheduler.retired, occupancy.retired, *retired)),
        ):
            for view, reader in zip(owner.views, readers, strict=True):
                connect(m, reader, view)
        connect(m, occupancy.freed, retirer.freed_view)
        connect(m, retirer.cause, self._supervisor.remote_cause)

    def _show_progress(self, m: Module) -> tuple[list[PureInterface], list[PureInterface]]:
        """Returns the views that it needs of the ACK processor and of the retirer."""
        config, progress = self._config, self.progress.state
        if not config.can_resume:
            return [], []
        acked = layouts.view(config, layouts.acked_layout(config)).create()
        retired = layouts.view(config, layouts.retired_layout(config)).create()
        packets = registered(m, retired.state.packets, "retired_packets")
        m.d.comb += [acked.qp.eq(self.progress.qp), retired.qp.eq(self.progress.qp)]
        m.d.sync += [
            progress.unacked_psn.eq(acked.state.unacked_psn),
            progress.completions.eq(retired.state.receives),
            progress.retiring.eq(packets != progress.unacked_psn[: len(packets)]),
        ]
        return [acked], [retired]
