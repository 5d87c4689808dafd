"""What a strict NIC does with the frames of one queue pair."""

from dataclasses import dataclass
from ipaddress import ip_address

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether
from scapy.packet import Packet
from scapy.utils import checksum

from rocetx.config import Config

from ..icrc import icrc
from .layers import (
    DETH,
    OPCODE_NAMES,
    PSN_MODULUS,
    RETH,
    ROCE_PORT,
    ImmDt,
    extension_headers,
    unpadded_size,
)

ACCESS_FAULT = "R_Key or bounds"
_HEADER_BYTES = {layer: len(layer()) for layer in (DETH, RETH, ImmDt)}


class Dropped(Exception):
    """A frame that a NIC would not accept; the text says why."""


@dataclass(frozen=True)
class Landed:
    """An accepted packet. `address` is in memory for a WRITE, and within the message for a SEND."""

    write: bool
    address: int
    data: bytes
    first: bool
    last: bool
    imm: int | None = None


@dataclass(frozen=True)
class Parsed:
    """A well-formed SEND or WRITE packet for this queue pair. `name` is its opcode's."""

    name: str
    psn: int
    ack_request: bool
    headers: dict[type, Packet]
    data: bytes

    @property
    def write(self) -> bool:
        return "WRITE" in self.name

    @property
    def first(self) -> bool:
        return "FIRST" in self.name or "ONLY" in self.name

    @property
    def last(self) -> bool:
        return "LAST" in self.name or "ONLY" in self.name


@dataclass
class _Message:
    write: bool
    address: int
    end: int | None


class Receiver:
    """The far end of `config.qp[qp]`. WRITEs need `rkey`, unless that is None, and must lie
    within `region`."""

    def __init__(
        self, config: Config, qp: int = 0, *, rkey: int | None = 0, region: range = range(1 << 64)
    ) -> None:
        self._sender_ip = config.local.ip
        self._qp = config.qp[qp]
        self._rkey, self._region = rkey, region
        self._next_psn = self._qp.psn
        self._message: _Message | None = None

    def receive(self, frame: bytes) -> Landed:
        """Raises `Dropped` for a frame that does not land."""
        return self.place(self.parse(frame))

    def parse(self, frame: bytes) -> Parsed:
        """The checks that do not depend on earlier packets."""
        bth = self._check_outer_headers(frame)
        name = OPCODE_NAMES.get(bth.opcode, "")
        transport = self._qp.transport.upper()
        _require(name.startswith((f"{transport}_SEND", f"{transport}_RDMA_WRITE")), "opcode")
        _require(bth.version == 0, "transport version")
        _require(bth.dqpn == self._qp.remote_qpn, "queue pair number")
        keys = bth.pkey, self._qp.pkey
        _require(keys[0] & 0x7FFF == keys[1] & 0x7FFF and max(keys) >= 0x8000, "P_Key")
        rest, headers = bytes(bth.payload), {}
        for layer in extension_headers(name):
            size = _HEADER_BYTES[layer]
            _require(len(rest) >= size, "missing header")
            headers[layer], rest = layer(rest[:size]), rest[size:]
        _require(len(rest) % 4 == 0 and len(rest) >= bth.padcount, "pad")
        _require(DETH not in headers or headers[DETH].qkey == self._qp.qkey, "Q_Key")
        return Parsed(name, bth.psn, bool(bth.ackreq), headers, rest[: len(rest) - bth.padcount])

    def _check_outer_headers(self, frame: bytes) -> Packet:
        _require(len(frame) >= 14, "runt")
        ether = Ether(frame)
        if (size := unpadded_size(ether)) < len(frame):
            ether = Ether(frame[:size])
        _require(BTH in ether, "not RoCEv2")
        _require(ether.dst == self._qp.remote_mac, "MAC address")
        tagged = ether.type == 0x8100
        _require((ether[Dot1Q].vlan if tagged else 0) == (self._qp.vlan or 0), "VLAN")
        ip = ether.payload.payload if tagged else ether.payload
        _require(isinstance(ip, IP | IPv6) and isinstance(ip.payload, UDP), "not UDP")
        if isinstance(ip, IP):
            _require((ip.version, ip.ihl, ip.frag, ip.flags.MF) == (4, 5, 0, False), "IPv4 header")
            _require(checksum(ip.original[:20]) == 0, "IPv4 checksum")
            udp_bytes = ip.len - 20
        else:
            _require(ip.version == 6, "IPv6 header")
            udp_bytes = ip.plen
        ends = ip_address(ip.src), ip_address(ip.dst)
        _require(ends == (self._sender_ip, self._qp.remote_ip), "IP address")
        udp = ip.payload
        _require(udp.dport == ROCE_PORT, "UDP port")
        _require(udp.len == udp_bytes == len(udp.original) >= 24, "IP or UDP length")
        ip_header, datagram = ip.original[:-udp_bytes], udp.original
        _require(icrc(ip_header, datagram[:-4]) == datagram[-4:], "ICRC")
        return udp[BTH]

    def place(self, packet: Parsed) -> Landed:
        write, first, last = packet.write, packet.first, packet.last
        psn, headers, data = packet.psn, packet.headers, packet.data
        # Any fault from here on costs the rest of the message, and a new one may start at any PSN.
        message, self._message = self._message, None
        if first and write:
            reth = headers[RETH]
            message = _Message(True, reth.address, reth.address + reth.length)
            inside = self._region.start <= reth.address <= self._region.stop - reth.length
            allowed = self._rkey in (None, reth.rkey) and inside
            _require(reth.length == 0 or allowed, ACCESS_FAULT)
        elif first:
            message = _Message(False, 0, None)
        elif message is None or message.write != write or psn != self._next_psn:
            raise Dropped("sequence")
        shortest = 0 if first and last else 1 if last else self._qp.mtu
        _require(shortest <= len(data) <= self._qp.mtu, "payload length")
        address, reached = message.address, message.address + len(data)
        if message.end is not None:
            _require(reached == message.end if last else reached < message.end, "WRITE length")
        self._next_psn = (psn + 1) % PSN_MODULUS
        self._message = None if last else _Message(write, reached, message.end)
        imm = headers[ImmDt].imm if ImmDt in headers else None
        return Landed(write, address, data, first, last, imm)


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise Dropped(cause)
