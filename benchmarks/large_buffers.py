"""The largest input FIFO and replay buffer, filled and emptied at their full size."""

from collections.abc import Sequence

from rocetx.config import Config
from rocetx_sim.bulk.fast_receiver import Packet
from rocetx_sim.bulk.meter import request_psn
from rocetx_sim.bulk.model_peer import ModelPeer
from rocetx_sim.peer import Frame

from .designs import with_largest_rams, with_largest_replay
from .rc_speed import Figure, send

_MIB = 1 << 20
#: A source that cannot wait, just below what a ring can take.
_SOURCE_GBPS = 95


def _outage(
    config: Config, size: int, message_size: int, *, after: int, for_us: float, qp: int
) -> tuple[int, int]:
    """The host hears nothing for a while, once it has had `after` frames. Everything must arrive
    all the same. Returns the packets that were outstanding, and the bytes that arrived later."""
    outstanding, late = set(), []

    class Deaf(ModelPeer):
        heard, hears_again_ns = 0, 0.0

        def exchange(self, frames: Sequence[Frame], now_ns: float) -> Sequence[Frame]:
            if self.heard < after:
                self.heard += len(frames)
                self.hears_again_ns = now_ns + 1000 * for_us
            elif now_ns < self.hears_again_ns:
                outstanding.update(request_psn(frame.data) for frame in frames)
                frames = []
            return super().exchange(frames, now_ns)

        def store(self, packet: Packet) -> None:
            if outstanding:
                late.append(len(packet.data))
            super().store(packet)

    gbps = _SOURCE_GBPS if config.core.input_fifo_kib else None
    send(config, size, message_size, Deaf, qp=qp, source_gbps=gbps)
    return len(outstanding - {None}), sum(late)


def measure_fifo() -> list[Figure]:
    config, figures = with_largest_rams(), []
    for qp in range(len(config.qp)):
        # The source has ended before the host hears again, and the FIFO's pointers have wrapped.
        _, late = _outage(config, 23 * _MIB, 65536, after=1024, for_us=2000, qp=qp)
        figures.append(Figure(f"Queue pair {qp} held in an outage", late / _MIB, "MiB", least=18))
    far = send(config, 64 * _MIB, 65536, ModelPeer, delay_us=125, source_gbps=_SOURCE_GBPS)
    least = 0.99 * _SOURCE_GBPS
    return [*figures, Figure("With a round trip of 250 us", far.goodput_gbps, "Gb/s", least)]


def measure_send_queues() -> list[Figure]:
    config, last = with_largest_replay(64), 63
    packets, _ = _outage(config, 4000 * 64, 64, after=1500, for_us=100, qp=last)
    far = send(config, 16 * _MIB, 4096, ModelPeer, delay_us=50, qp=last)
    lossy = send(config, 8 * _MIB, 1024, ModelPeer, loss=0.01, qp=last)
    return [
        Figure("One of 64 queue pairs has outstanding", packets, "packets", least=800, most=1024),
        Figure("Its share of the wire, with a round trip of 100 us", far.wire_use, "%", 0.99),
        Figure("Its goodput in messages of 1 KiB, at 1% loss", lossy.goodput_gbps, "Gb/s"),
    ]


if __name__ == "__main__":
    figures = measure_fifo() + measure_send_queues()
    print(*figures, sep="\n")
    raise SystemExit(any(each.missed for each in figures))
