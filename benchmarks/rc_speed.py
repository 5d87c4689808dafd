"""RC against the wire's limit, with a round trip of 10 µs: `python -m benchmarks.rc_speed`.

The cores are examples/rc.toml and examples/stream.toml as they stand, and the host is the model.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from rocetx.config import Config, load_config
from rocetx_sim.bulk.link import Impairments
from rocetx_sim.bulk.meter import request_psn
from rocetx_sim.bulk.model_peer import Host, ModelPeer
from rocetx_sim.bulk.simulation import Result, plan, simulate
from rocetx_sim.bulk.streams import pattern_reader
from rocetx_sim.peer import Frame, MakePeer, Opcode

from .designs import EXAMPLES

ROUND_TRIP_US = 10
LOSS = 0.001
#: By message size: the bytes sent, and the share of the wire's limit that must be reached.
SIZES = {64: (1 << 20, 0.95), 4096: (8 << 20, 0.99), 1 << 20: (8 << 20, 0.99)}
#: By message size, the bytes sent.
LOSSY_SIZES = {64: 8 << 20, 1 << 20: 256 << 20}
LOSSY_TARGET = 0.9
HEAVY_LOSS, HEAVY_LOSS_BYTES, HEAVY_LOSS_LEAST_GBPS = 0.01, 96 << 20, 66
TAIL_MOST_US = 60
#: The round trip before it jumps, the bytes sent before and in all, and the share of resends.
JUMP_FROM_US, JUMP_AT_BYTES, JUMP_BYTES, JUMP_MOST_RESENT = 5, 4 << 20, 8 << 20, 0.01
E810_HOSTS = {
    "credit code 0x1E, RNR code 0": Host(credit_code=0x1E, rnr_code=0),
    "credit code 0x02, RNR code 31": Host(credit_code=0x02, rnr_code=31),
}


@dataclass(frozen=True)
class Figure:
    """A `value` whose target is `least` or `most`, if it has one. `unit` is "%" for a share."""

    name: str
    value: float
    unit: str
    least: float | None = None
    most: float | None = None

    @property
    def missed(self) -> bool:
        return not (self.least or 0) <= self.value <= (self.most or math.inf)

    def __str__(self) -> str:
        def shown(value: float) -> str:
            return f"{value:.2%}" if self.unit == "%" else f"{value:,.1f} {self.unit}"

        targets = (("at least", self.least), ("at most", self.most))
        target = "".join(f" ({word} {shown(limit)})" for word, limit in targets if limit)
        return f"{self.name}: {shown(self.value)}{target}{'  MISSED' * self.missed}"


def measure() -> list[Figure]:
    return measure_work() + measure_stream() + measure_timer()


def measure_work() -> list[Figure]:
    config = load_config(EXAMPLES / "rc.toml")
    lossy = [_under_loss(config, message_size) for message_size in LOSSY_SIZES]
    return [*_wire_use("Work requests", config, Host()), *lossy, _tail_stall(config)]


def measure_timer() -> list[Figure]:
    config = load_config(EXAMPLES / "stream.toml")
    jumps = [_jump(config, 50, most=JUMP_MOST_RESENT), _jump(config, 500)]
    return jumps + [_under_heavy_loss(config, seed) for seed in range(1, 6)]


def measure_stream() -> list[Figure]:
    config = load_config(EXAMPLES / "stream.toml")
    hosts = {"true credits": Host(), **E810_HOSTS, "no ring": Host(slot_bytes=None)}
    figures = [
        figure
        for name, host in hosts.items()
        for figure in _wire_use(f"Stream, {name}", config, host)
    ]
    return figures + [_rnr_stall(config, code) for code in (0, 1, 31)]


def _wire_use(name: str, config: Config, host: Host) -> list[Figure]:
    peer = functools.partial(ModelPeer, host=host)
    return [
        Figure(
            f"{name}, {size:,}-byte messages",
            send(config, total, size, peer).wire_use,
            "%",
            target,
        )
        for size, (total, target) in SIZES.items()
    ]


def _under_loss(config: Config, message_size: int) -> Figure:
    """Go-back-N spends the lost frame and a round trip on each loss: (1 - p) / (1 + p W).

    p is the share of frames that the link did lose on the way out, since a run is short.
    """
    result = send(config, LOSSY_SIZES[message_size], message_size, ModelPeer, loss=LOSS)
    wire = result.wire
    lost = result.outward["loss"] / wire.frames
    in_flight = math.floor(1000 * ROUND_TRIP_US / (wire.useful_ns / (wire.frames - wire.resent)))
    bound = (1 - lost) / (1 + lost * in_flight)
    name = (
        f"{message_size:,}-byte messages with {LOSS:.1%} loss each way ({lost:.3%} out), "
        f"of the go-back-N bound {bound:.2%}"
    )
    return Figure(name, result.wire_use / bound, "%", LOSSY_TARGET)


def _under_heavy_loss(config: Config, seed: int) -> Figure:
    """As `rocetx sim examples/stream.toml --pattern 96M --loss 1% --delay-us 5 --seed N`."""
    result = send(config, HEAVY_LOSS_BYTES, None, ModelPeer, loss=HEAVY_LOSS, seed=seed)
    name = f"Goodput with {HEAVY_LOSS:.0%} loss each way, seed {seed}"
    return Figure(name, result.goodput_gbps, "Gb/s", HEAVY_LOSS_LEAST_GBPS)


def _jump(config: Config, to_us: float, most: float | None = None) -> Figure:
    """Nothing is lost, but from one packet to the next all answers come later."""

    class Slowing(ModelPeer):
        received_bytes = 0

        def exchange(self, frames: Sequence[Frame], now_ns: float) -> Sequence[Frame]:
            self.received_bytes += sum(len(frame.data) for frame in frames)
            late_ns = 1000 * (to_us - JUMP_FROM_US) * (self.received_bytes > JUMP_AT_BYTES)
            answers = super().exchange(frames, now_ns)
            return [Frame(time_ns + late_ns, data) for time_ns, data in answers]

    wire = send(config, JUMP_BYTES, None, Slowing, delay_us=JUMP_FROM_US / 2).wire
    name = f"Resent when the round trip jumps to {to_us} us ({wire.resent} of {wire.frames} frames)"
    return Figure(name, wire.resent / wire.frames, "%", most=most)


def _tail_stall(config: Config) -> Figure:
    """The worst of bursts that end at each point of a tick, which lasts about 12 packets."""
    stall_us = max(_stall_after_losing_the_last(config, packets) for packets in range(2, 15))
    return Figure("Stall after a lost last packet", stall_us, "us", most=TAIL_MOST_US)


def _stall_after_losing_the_last(config: Config, packets: int) -> float:
    """Nothing follows a last packet to draw a NAK, so only the timer can recover it."""
    last_psn = config.qp[0].psn + packets - 1

    class Losing(ModelPeer):
        has_lost = False

        def exchange(self, frames: Sequence[Frame], now_ns: float) -> Sequence[Frame]:
            if frames and not self.has_lost and request_psn(frames[-1].data) == last_psn:
                frames, self.has_lost = frames[:-1], True
            return super().exchange(frames, now_ns)

    return send(config, packets * 4096, 1 << 20, Losing).wire.longest_pause_ns / 1000


def _rnr_stall(config: Config, code: int) -> Figure:
    """The second message finds a plain ring full, for a moment. With grants it would wait."""
    host = Host(receives=1, hold_us=1, credit_code=0x1E, rnr_code=code, grants=False)
    result = send(config, 2 * 4096, 4096, functools.partial(ModelPeer, host=host))
    if not result.wire.resent:
        raise SystemExit("The host drew no RNR NAK, so there is no stall to measure.")
    stall_us = result.wire.longest_pause_ns / 1000
    return Figure(f"Stall after an RNR NAK with code {code}", stall_us, "us")


def send(
    config: Config,
    size: int,
    message_size: int | None,
    peer: MakePeer,
    *,
    loss: float = 0,
    delay_us: float = ROUND_TRIP_US / 2,
    seed: int = 1,
    qp: int = 0,
    source_gbps: float | None = None,
) -> Result:
    """Ends the benchmark unless every byte arrives."""
    opcode = Opcode.WRITE_IMM if config.core.input == "work" else None
    result = simulate(
        plan(config, size, qp=qp, opcode=opcode, message_size=message_size),
        pattern_reader(),
        peer=peer,
        impairments=Impairments(loss=loss, delay_us=delay_us, seed=seed),
        source_gbps=source_gbps,
    )
    if result.faults:
        raise SystemExit(" ".join(result.faults))
    return result


if __name__ == "__main__":
    figures = measure()
    print(*figures, sep="\n")
    raise SystemExit(any(each.missed for each in figures))
