"""Keys that would have no effect. Only files are refused for them: a program may vary a core."""

from collections.abc import Iterable, Iterator

from .model import Config
from .table import Table

_RC_CORE_KEYS = ("replay_kib", "replay_ram", "ack_timeout_cap_us", "rnr_wait_cap_us")
_TRANSPORT_KEYS = {"rc": ("timeout", "retry_count", "rnr_retry", "credits"), "ud": ("qkey",)}


def unused_keys(config: Config) -> Iterator[str]:
    """For each such key: its name, the cause and the cure."""
    if not config.has_rc:
        yield from _given("core", config.core, _RC_CORE_KEYS, 'a queue pair with transport = "rc"')
    if not config.has_cm:
        keys = ("cm_allow", "cm_probe_ms")
        yield from _given("local", config.local, keys, "a queue pair with cm_port")
    if not config.has_dcqcn:
        every = type(config.dcqcn).model_fields
        yield from _given("dcqcn", config.dcqcn, every, "a queue pair with dcqcn = true")
    floor_mbps = config.dcqcn.mbps("min_rate", config.core.link_gbps)
    for index, qp in enumerate(config.qp):
        for transport, own in _TRANSPORT_KEYS.items():
            if qp.transport != transport:
                yield from _given(f"qp[{index}]", qp, own, f'transport = "{transport}"')
        rate_mbps = 1000 * (qp.rate_gbps or config.core.link_gbps)
        if qp.dcqcn and floor_mbps >= rate_mbps:
            yield (
                f"dcqcn.min_rate_mbps: with {floor_mbps:g}, DCQCN could never slow qp[{index}] "
                f"down from its {rate_mbps:g} Mb/s. Set it lower."
            )


def _given(name: str, table: Table, keys: Iterable[str], need: str) -> Iterator[str]:
    for key in keys:
        if key in table.model_fields_set:
            yield f"{name}.{key}: has no effect without {need}. Add that, or remove this key."
