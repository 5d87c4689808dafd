"""What the framer's stages assume of each other's timing, in Amaranth's simulator."""

import random
from itertools import pairwise

import pytest
from amaranth.hdl import Cat
from amaranth.sim import Simulator

from rocetx.gateware.ingress.stream import Framer
from tests.benches.stream.cores import UNRELIABLE, stream_core

LATENCY = 12
with_and_without_fifo = pytest.mark.parametrize("core", [{}, {"input_fifo_kib": 8}], ids=str)


def simulate(framer, *benches):
    simulator = Simulator(framer)
    simulator.add_clock(1e-6)
    for bench in benches:
        simulator.add_testbench(bench)
    simulator.run()


@with_and_without_fifo
def test_a_packet_follows_its_last_beat_after_the_stated_latency(core):
    framer = Framer(stream_core(32, UNRELIABLE, **core))
    seen = []

    async def bench(ctx):
        for signal in (framer.packets.ready, framer.payload.room, framer.outcomes.room):
            ctx.set(signal, 1)
        await ctx.tick()
        ctx.set(framer.beats.payload, {"keep": 1, "last": 1})
        for cycle in range(2 * LATENCY):
            ctx.set(framer.beats.valid, cycle == 0)
            seen.extend([cycle] * ctx.get(framer.packets.valid))
            await ctx.tick()

    simulate(framer, bench)
    assert seen == [LATENCY + 3 * bool(core)]


@with_and_without_fifo
def test_each_beat_is_there_when_the_payload_join_reads_it(core):
    framer, rng = Framer(stream_core(32, UNRELIABLE, **core)), random.Random(0)
    stored, found = framer._input_buffer._beats[0], []

    async def bench(ctx):
        for cycle in range(1200):
            # A slow source lets the buffer run empty, where a late beat would show.
            busy = (0.05, 0.5, 1)[cycle // 100 % 3]
            if ctx.get(~framer.beats.valid | framer.beats.ready):
                ctx.set(framer.beats.valid, rng.random() < busy)
                ctx.set(framer.beats.payload, {"keep": 15, "last": rng.random() < 0.2})
            for signal in (framer.packets.ready, framer.payload.room, framer.outcomes.room):
                ctx.set(signal, rng.random() < 0.95)
            if ctx.get(stored.pop):
                found.append(ctx.get(stored.read_at != stored.committed_at))
            await ctx.tick()

    simulate(framer, bench)
    assert len(found) > 300 and all(found)


@pytest.mark.parametrize(("beats", "cycles_each"), [(1, 2), (16, 16)])
def test_a_deep_fifo_empties_at_full_speed_and_in_order(beats, cycles_each, monkeypatch):
    """Its beats lie in 32 banks and its descriptors in two."""
    monkeypatch.setattr("rocetx.gateware.lib.deep_ram._BANK_WORDS", 64)
    framer = Framer(stream_core(32, UNRELIABLE, input_fifo_kib=8, input_fifo_ram="ultra"))
    count, words, starts = 48 // beats + 3, [], []

    async def bench(ctx):
        ctx.set(framer.settings_ports[0].values.mtu, 5)
        ctx.set(Cat(framer.packets.ready, framer.outcomes.room), 3)
        for cycle in range(300):
            ctx.set(framer.beats.valid, cycle < count * beats)
            last = cycle % beats == beats - 1
            ctx.set(framer.beats.payload, {"data": cycle, "keep": 15, "last": last})
            ctx.set(framer.payload.room, cycle > 130)
            words.extend([ctx.get(framer.payload.payload.data)] * ctx.get(framer.payload.valid))
            starts.extend([cycle] * ctx.get(framer.packets.valid))
            await ctx.tick()

    simulate(framer, bench)
    assert words == list(range(count * beats))
    assert {after - before for before, after in pairwise(starts)} == {cycles_each}


def hosts(count):
    return [{"transport": "rc", "mtu": 256}] * count


@pytest.mark.parametrize("bank_words", [256, 16])
def test_deep_fifos_give_each_beat_and_each_gap_in_its_place(bank_words, monkeypatch):
    """Three channels overflow, wait and take turns at random. Each beat says which it is."""
    monkeypatch.setattr("rocetx.gateware.lib.deep_ram._BANK_WORDS", bank_words)
    core = {"input_fifo_kib": 8, "input_fifo_ram": "ultra", "idle_flush_us": 0}
    framer, rng = Framer(stream_core(1024, hosts(3), **core)), random.Random(bank_words)
    given = [(rng.randrange(3), rng.choice((1, 1, 2, 3, 9, 32))) for _ in range(90)]
    sizes = [[size for dest, size in given if dest == qp] for qp in range(3)]
    numbers, beats, dropped = [0] * 3, [0] * 3, []

    async def source(ctx):
        counts = [0] * 3
        for qp, size in given:
            ctx.set(framer.beats.valid, 1)
            for beat in range(size):
                word = {"data": counts[qp] << 16 | beat << 8 | qp, "last": beat == size - 1}
                ctx.set(framer.beats.payload, word | {"keep": (1 << 128) - 1, "dest": qp})
                await ctx.tick()
            counts[qp] += 1
            ctx.set(framer.beats.valid, 0)
            for _ in range(rng.choice((0, 0, 1, 2, 5, 20))):
                await ctx.tick()

    async def sink(ctx):
        ctx.set(framer.settings_ports[0].values.mtu, 1)
        ctx.set(Cat(framer.packets.ready, framer.outcomes.room), 3)
        for cycle in range(1700):
            if rng.random() < 0.02:
                ctx.set(framer.segments_wait, rng.getrandbits(3) * (cycle < 1100))
            ctx.set(framer.payload.room, rng.random() < 0.9)
            if ctx.get(framer.packets.valid):
                packet = ctx.get(framer.packets.payload)
                if not packet.length:
                    assert beats[packet.qp] == 0
                    dropped.append(packet.imm & 0xFFFFFF)
                    numbers[packet.qp] += dropped[-1]
            if ctx.get(framer.payload.valid):
                qp = packet.qp
                expected = numbers[qp] << 16 | beats[qp] << 8 | qp
                assert ctx.get(framer.payload.payload.data) == expected
                beats[qp] = (beats[qp] + 1) % sizes[qp][numbers[qp]]
                numbers[qp] += beats[qp] == 0
            await ctx.tick()

    simulate(framer, source, sink)
    assert numbers == list(map(len, sizes)) and 0 < sum(dropped) < len(given) / 2


def test_the_gaps_of_a_queue_pair_that_has_its_share_add_up_to_one_packet():
    """A source port drops all of its messages, so its FIFO stays empty."""
    framer = Framer(stream_core(64, hosts(2), input_fifo_kib=8, source_width=128))
    gaps, reports = framer.port_gaps, []

    async def bench(ctx):
        ctx.set(Cat(framer.packets.ready, framer.outcomes.room, framer.payload.room), 7)
        ctx.set(gaps.payload, {"qp": 1, "gap": {"messages": 1}})
        for cycle in range(240):
            ctx.set(framer.segments_wait, 0b10 * (cycle < 200))
            ctx.set(gaps.valid, cycle < 200 and cycle % 10 < 2)
            if ctx.get(framer.packets.valid):
                packet = ctx.get(framer.packets.payload)
                reports.append((cycle > 200, packet.qp, packet.imm & 0xFFFFFF))
            await ctx.tick()

    simulate(framer, bench)
    assert reports == [(True, 1, 20)]
