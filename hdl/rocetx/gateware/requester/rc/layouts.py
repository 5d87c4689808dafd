"""The sizes and records that the parts of the RC requester share.

cell
    256 bytes of the replay buffer. A packet takes a *chain* of linked cells.
descriptor
    What the requester knows of a segment that has come from the ingress.
entry
    A place in a queue pair's send queue. It holds a packet, or a failed work request that waits
    for its turn to complete.
job
    A packet that the scheduler has let go, and that is still to be read out of the buffer.
PSN
    In this folder, counted from the queue pair's first PSN, so that cleared state is right for a
    new connection. The first PSN is added on the way out, and subtracted from ACKs.
"""

from amaranth.hdl import Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ....config import Config
from ....config.queue_pair import MTUS
from ....headers import BTH
from ...lib.offer import offer
from ...lib.ram import DEEPEST_BLOCK_RAM
from ...shared.packets import LENGTH_BITS, OUTCOME, extension_bits, qp_bits

CELL_BYTES = 256
#: The payload of the largest packet.
PACKET_CELLS = MTUS[-1] // CELL_BYTES
PSN_BITS = BTH.fields["psn"]
#: Of an `ibv_wc_status`.
STATUS_BITS = 4
DESCRIPTOR_FIFO_DEPTH = 16
JOB_FIFO_DEPTH = 16
#: Of the running counts of jobs. Beyond a FIFO of them, there is one in each of the few stages up
#: to the header inserter's output, so twice the FIFO is enough.
JOB_COUNT_BITS = (2 * JOB_FIFO_DEPTH - 1).bit_length()
#: However many send queues there are, each has room for 4 MiB in packets of the largest MTU.
_LEAST_QUEUE_ENTRIES = 1024


def cell_count(config: Config) -> int:
    return config.replay_kib * 1024 // CELL_BYTES


def cell_bits(config: Config) -> int:
    return cell_count(config).bit_length() - 1


def queue_entries(config: Config) -> int:
    """Of each send queue: one for each cell, as far as one block RAM is deep enough for all.

    The scheduler and the retirer decide on an entry in the cycle after they ask for it, which
    leaves no time for a chain of RAMs or for a pipeline.
    """
    unchained = DEEPEST_BLOCK_RAM >> qp_bits(config)
    return min(cell_count(config), max(unchained, _LEAST_QUEUE_ENTRIES))


def queue_bits(config: Config) -> int:
    return queue_entries(config).bit_length() - 1


def queue_can_fill(config: Config) -> bool:
    """Whether a send queue can be full while cells are free."""
    return queue_entries(config) < cell_count(config)


def beat_bits(config: Config) -> int:
    """Of a beat's index within its cell."""
    return (8 * CELL_BYTES // config.core.width).bit_length() - 1


def count_bits(config: Config) -> int:
    """Enough for two running counts of packets or cells to be told apart, and put in order."""
    return cell_bits(config) + 2


def precedes(config: Config, first: Value, second: Value) -> Value:
    """`first < second`, for PSNs and running counts, which wrap."""
    bits = count_bits(config)
    return (first[:bits] - second[:bits])[bits - 1]


def view(config: Config, layout: data.StructLayout) -> wiring.Signature:
    """A combinational look at another part's state of queue pair `qp`. `look_ahead` drives the
    other two members, which a reader may leave at 0."""
    qps = dict.fromkeys(("qp", "next_qp"), Out(qp_bits(config)))
    return wiring.Signature({**qps, "knows_next": Out(1), "state": In(layout)})


def event(config: Config, **fields: int) -> stream.Signature:
    """Something that happened to queue pair `qp`."""
    layout = data.StructLayout({"qp": qp_bits(config), **fields})
    return stream.Signature(layout, always_ready=True)


def ram_write(address_bits: int, width: int) -> wiring.Signature:
    return wiring.Signature({"en": Out(1), "addr": Out(address_bits), "data": Out(width)})


def chain_layout(config: Config) -> data.StructLayout:
    """A packet that fills its last cell exactly takes one more."""
    bits = cell_bits(config)
    return data.StructLayout({"first": bits, "last": bits, "cells": range(PACKET_CELLS + 2)})


def descriptor_layout(config: Config) -> data.StructLayout:
    """It has a cell even if the segment made no packet.

    A message takes a credit with the packet that `needs_receive`, and is counted in the peer's
    MSN with the one that `fills_receive`. `qp_exists` is 0 where a request named no queue pair.
    """
    return data.StructLayout(
        {
            "outcome": OUTCOME,
            "qp_exists": 1,
            "chain": chain_layout(config),
            "length": LENGTH_BITS,
            "needs_receive": 1,
            "fills_receive": 1,
            "extensions": extension_bits(config),
        }
    )


def commits(config: Config) -> stream.Signature:
    """Descriptors that join the send queue of `qp` as its entry `index`, and with `is_packet` get
    a `psn`. `breaks_message`: this failure ends a message that is partly sent. `flushed`: it comes
    after such a failure."""
    bits = queue_bits(config)
    fields = {
        "qp": qp_bits(config),
        "index": bits,
        "psn": bits,
        "descriptor": descriptor_layout(config),
        **dict.fromkeys(("is_packet", "breaks_message", "flushed"), 1),
    }
    return stream.Signature(data.StructLayout(fields), always_ready=True)


def discard_layout(config: Config) -> data.StructLayout:
    """A descriptor that joins no send queue, for its own fault or because it is `flushed`."""
    return data.StructLayout({"outcome": OUTCOME, "chain": chain_layout(config), "flushed": 1})


def probes(config: Config) -> wiring.Signature:
    """`psn` is that of the packet after the probe."""
    return offer(data.StructLayout({"qp": qp_bits(config), "psn": PSN_BITS}))


def job_layout(config: Config) -> data.StructLayout:
    """A packet from the buffer, or else a `probe`, or the responder's `response`, which may be a
    `nak`. A response's `psn` is the host's own, to which nothing is added."""
    fields = {
        "qp": qp_bits(config),
        "psn": PSN_BITS,
        "cell": cell_bits(config),
        "length": LENGTH_BITS,
        **dict.fromkeys(("response", "nak", "probe"), 1),
    }
    return data.StructLayout(fields)


def jobs(config: Config) -> stream.Signature:
    return stream.Signature(job_layout(config), always_ready=True)


def committed_layout(config: Config) -> data.StructLayout:
    """The committer's state: running counts of what has joined the send queue. `broken`: an entry
    has broken off a message, so no packet may follow."""
    counts = dict.fromkeys(("entries", "packets", "cells"), count_bits(config))
    return data.StructLayout({**counts, "broken": 1})


def sent_layout(config: Config) -> data.StructLayout:
    """The scheduler's state.

    `next_psn` goes back for a replay. `unsent_psn` does not: it is one more than the highest PSN
    sent. `receives` counts the credits used. `limited`: the last new packet left without a credit.
    """
    psns = dict.fromkeys(("next_psn", "unsent_psn"), PSN_BITS)
    return data.StructLayout({**psns, "receives": count_bits(config), "limited": 1})


def acked_layout(config: Config) -> data.StructLayout:
    """The ACK processor's state.

    `unacked_psn` is the oldest PSN that is not acknowledged. `credits_n` is the inverse of the
    credit count, so that cleared state means no limit. `counts_credits`: `credits_n` is not 0.
    """
    fields = {"unacked_psn": PSN_BITS, "credits_n": count_bits(config) - 1, "counts_credits": 1}
    return data.StructLayout(fields)


def retired_layout(config: Config) -> data.StructLayout:
    """The retirer's state: running counts of what has left the send queue."""
    return data.StructLayout(dict.fromkeys(("entries", "packets", "receives"), count_bits(config)))


def freed_layout(config: Config) -> data.StructLayout:
    """The running count of `cells` that came back. `reported`: a completion has carried the cause
    of the queue pair's error."""
    return data.StructLayout({"cells": count_bits(config), "reported": 1})


def progress_layout(config: Config) -> data.StructLayout:
    """Where a suspended queue pair would resume. `completions` counts the receives that its
    acknowledged packets have filled, but is too low while some of those are still `retiring`."""
    fields = {"unacked_psn": PSN_BITS, "completions": count_bits(config), "retiring": 1}
    return data.StructLayout(fields)


#: The supervisor's state: why a queue pair is in error, as an `ibv_wc_status`.
CAUSE = data.StructLayout({"status": STATUS_BITS})
