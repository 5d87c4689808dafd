"""The ICRC of a well-formed packet, a few hundred times faster than scapy's."""

import zlib

_ONES = b"\xff"


def icrc(ip: bytes, udp: bytes) -> bytes:
    """Of an IP header, and a UDP datagram up to its ICRC."""
    if len(ip) == 20:
        masked = ip[:1] + _ONES + ip[2:8] + _ONES + ip[9:10] + _ONES * 2 + ip[12:]
    else:
        masked = b"\x6f\xff\xff\xff" + ip[4:7] + _ONES + ip[8:]
    masked = _ONES * 8 + masked + udp[:6] + _ONES * 2 + udp[8:12] + _ONES
    return zlib.crc32(udp[13:], zlib.crc32(masked)).to_bytes(4, "little")
