"""Send queues that have fewer entries than the replay buffer has cells."""

import pytest
from amaranth.sim import Simulator

from rocetx.config.core import REPLAY_SIZES_KIB
from rocetx.gateware.lib.ram import DEEPEST_BLOCK_RAM
from rocetx.gateware.requester.rc import layouts
from rocetx.gateware.requester.rc.requester import RcRequester
from rocetx.gateware.shared.packets import RxKind
from rocetx.headers import Operation
from tests.benches.rc.cores import core

ENTRIES, SLOW, OTHER = 256, 1, 2
ACK, SEQUENCE_NAK = 0x1F, 0x60


class Rig:
    """The whole requester in Amaranth's simulator, with 512 cells. Its packets are empty, and
    carry their number on their queue pair as immediate and as ID."""

    def __init__(self):
        self.dut = RcRequester(core({}, {}, {}, tick=200, replay_kib=128))
        self.given, self.sent, self.completed = [0] * 3, [[], [], []], [[], [], []]

    def run(self, bench):
        async def start(ctx):
            self.ctx, dut = ctx, self.dut
            for ready in (dut.o.ready, dut.completions.ready, dut.payload_out.room):
                ctx.set(ready, 1)
            for flags in (dut.connected, dut.may_send):
                ctx.set(flags, 0b111)
            # The cells are linked one in each cycle.
            await self.cycles(530)
            await bench()

        simulator = Simulator(self.dut)
        simulator.add_clock(1e-6)
        simulator.add_testbench(start)
        simulator.run()

    async def cycles(self, count):
        ctx, dut = self.ctx, self.dut
        for _ in range(count):
            await ctx.tick()
            for valid in (dut.i.valid, dut.outcomes.valid, dut.rx_events.valid):
                ctx.set(valid, 0)
            ctx.set(dut.frame_built, ctx.get(dut.o.valid))
            if ctx.get(dut.o.valid):
                packet = ctx.get(dut.o.payload)
                assert packet.imm == packet.psn
                self.sent[packet.qp].append(packet.psn)
            if ctx.get(dut.completions.valid):
                completion = ctx.get(dut.completions.payload)
                assert completion.status == 0
                self.completed[completion.qp].append(completion.id)

    async def offer(self, qp):
        """One packet, if the requester has room for its descriptor."""
        ctx, dut, number = self.ctx, self.dut, self.given[qp]
        if ctx.get(dut.outcomes.room):
            operation = Operation.WRITE_ONLY.value
            ctx.set(dut.i.payload, {"qp": qp, "imm": number, "operation": operation})
            ctx.set(dut.outcomes.payload, {"qp": qp, "id": number, "good": 1, "ends_message": 1})
            ctx.set(dut.i.valid, 1)
            ctx.set(dut.outcomes.valid, 1)
            self.given[qp] += 1
        await self.cycles(2)

    def answer(self, qp, syndrome, psn):
        event = {"qp": qp, "kind": RxKind.ACKNOWLEDGE, "psn": psn, "syndrome": syndrome}
        self.ctx.set(self.dut.rx_events.payload, event)
        self.ctx.set(self.dut.rx_events.valid, 1)


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(layouts, "queue_entries", lambda _: ENTRIES)
    return Rig()


def test_a_queue_pair_is_stopped_in_time_and_holds_up_no_other(rig):
    async def bench():
        dut, late = rig.dut, 3 * layouts.PACKET_CELLS
        while rig.ctx.get(dut.ready[SLOW]):
            await rig.offer(SLOW)
        warned_at = rig.given[SLOW]
        while rig.ctx.get(dut.accepts_segments[SLOW]):
            await rig.offer(SLOW)
        assert ENTRIES // 2 < warned_at < rig.given[SLOW] - late + 4
        for qp in [SLOW] * late + [OTHER] * 5:
            await rig.offer(qp)
        await rig.cycles(60)
        assert rig.sent == [[], list(range(rig.given[SLOW])), [0, 1, 2, 3, 4]]
        rig.answer(SLOW, ACK, rig.sent[SLOW][-1])
        await rig.cycles(ENTRIES)
        assert rig.ctx.get(dut.ready[SLOW]) and rig.ctx.get(dut.accepts_segments[SLOW])

    rig.run(bench)


def test_a_full_queue_loses_nothing_to_an_ingress_that_does_not_stop(rig):
    async def bench():
        total = ENTRIES + 60
        for _ in range(total):
            await rig.offer(SLOW)
        rig.answer(SLOW, SEQUENCE_NAK, 0)
        await rig.cycles(2 * ENTRIES + 60)
        assert rig.sent[SLOW] == list(range(ENTRIES)) * 2
        for _ in range(ENTRIES + 120):
            rig.answer(SLOW, ACK, rig.sent[SLOW][-1])
            await (rig.offer(SLOW) if rig.given[SLOW] < total else rig.cycles(2))
        assert rig.sent[SLOW][ENTRIES:] == rig.completed[SLOW] == list(range(total))

    rig.run(bench)


@pytest.mark.parametrize("qps", [2, 3, 16, 32, 33, 64])
@pytest.mark.parametrize("replay_kib", REPLAY_SIZES_KIB[1:])
def test_the_queues_need_no_long_chain_of_rams_and_hold_the_buffer_in_full_packets(qps, replay_kib):
    config = core(*[{}] * qps, tick=200, replay_kib=replay_kib)
    entries = layouts.queue_entries(config)
    assert entries * qps <= DEEPEST_BLOCK_RAM * (1 if qps <= 32 else 2)
    assert entries * 4 >= replay_kib
    assert layouts.queue_can_fill(config) == (replay_kib > 256 and replay_kib * qps > 8192)
