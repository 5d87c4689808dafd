"""What the gigabit MAC makes of the frames on its receive pins, in Amaranth's simulator."""

import random
import zlib

from amaranth.hdl import ClockDomain, Module
from amaranth.sim import Simulator

from rocetx.mac.rgmii import RgmiiMac

PREAMBLE = b"\x55" * 7 + b"\xd5"
#: `rx_ctl` is "valid" on the rising edge, and "valid" XOR "error" on the falling one.
IDLE, DATA, ERROR = 0b00, 0b11, 0b01
GIGABIT = 0xDD
GAP = [(IDLE, GIGABIT)] * 12


def on_the_pins(frame):
    return [(DATA, byte) for byte in PREAMBLE + frame + zlib.crc32(frame).to_bytes(4, "little")]


def received(transmissions):
    """Each frame that reaches the user, and whether it is marked as bad."""
    m = Module()
    m.domains += [ClockDomain(name) for name in ("sync", "mac_tx", "mac_rx")]
    m.submodules.mac = mac = RgmiiMac()
    frames = []

    async def phy(sim):
        pins = [each for transmission in transmissions for each in GAP + transmission]
        for control, byte in pins + 8 * GAP:
            sim.set(mac.rx_ctl, control)
            sim.set(mac.rx_data, byte)
            await sim.tick("mac_rx")

    async def user(sim):
        data = b""
        async for *_, valid, beat in sim.tick().sample(mac.m_axis_rx.valid, mac.m_axis_rx.payload):
            if valid:
                data += beat.data.to_bytes(4, "little")[: beat.keep.bit_length()]
                if beat.last:
                    frames.append((data, bool(beat.user)))
                    data = b""

    simulator = Simulator(m)
    simulator.add_clock(20e-9)
    simulator.add_clock(8e-9, domain="mac_rx")
    simulator.add_testbench(phy)
    simulator.add_process(user)
    simulator.run()
    return frames


def test_a_runt_is_bad_even_with_a_right_fcs():
    frames = [random.Random(size).randbytes(size) for size in (1, 42, 59, 60, 61, 62, 63, 59)]
    assert received(map(on_the_pins, frames)) == [(frame, len(frame) < 60) for frame in frames]


def test_an_error_from_the_phy_spoils_that_frame_alone():
    frame = bytes(range(60))
    sound = on_the_pins(frame)
    places = (len(PREAMBLE), 40, len(sound) - 1)
    spoilt = [[*sound[:at], (ERROR, sound[at][1]), *sound[at + 1 :]] for at in places]
    assert received([*spoilt, sound]) == [(frame, True)] * len(places) + [(frame, False)]
