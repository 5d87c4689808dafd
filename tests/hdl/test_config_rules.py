"""Keys without effect, later formats, and tables that several configurations share."""

import pytest
from tests.support import EXAMPLES

from rocetx.config import Config, QpConfig, load_config, parse_config
from rocetx.errors import ConfigError

UC, STREAM = ((EXAMPLES / f"{name}.toml").read_text() for name in ("uc", "stream"))


def with_line(text, heading, line):
    if heading in text:
        return text.replace(heading, f"{heading}\n{line}")
    return f"{text}{heading}\n{line}\n"


@pytest.mark.parametrize(
    ("heading", "line", "key", "useful_in"),
    [
        ("[core]", "replay_kib = 64", "core.replay_kib", STREAM),
        ("[core]", "rnr_wait_cap_us = 100", "core.rnr_wait_cap_us", STREAM),
        ("[local]", 'cm_allow = "10.0.0.0/8"', "local.cm_allow", STREAM),
        ("[local]", "cm_probe_ms = 8", "local.cm_probe_ms", STREAM),
        ("[[qp]]", "retry_count = 3", "qp[0].retry_count", STREAM),
        ("[[qp]]", "credits = false", "qp[0].credits", STREAM),
        ("[[qp]]", "qkey = 5", "qp[0].qkey", UC.replace('"uc"', '"ud"')),
        ("[dcqcn]", "gain = 4", "dcqcn.gain", UC + "dcqcn = true\n"),
    ],
    ids=lambda value: value[:16],
)
def test_a_key_is_refused_only_where_it_has_no_effect(heading, line, key, useful_in, tmp_path):
    parse_config(with_line(useful_in, heading, line))
    (path := tmp_path / "core.toml").write_text(with_line(UC, heading, line))
    with pytest.raises(ConfigError) as error:
        load_config(path)
    assert str(error.value).startswith(f"{path}: {key}: has no effect without ")


@pytest.mark.parametrize(("rate_gbps", "floor"), [(1, "min_rate_mbps = 1000"), (0.05, "")])
def test_dcqcn_needs_room_below_the_rate(rate_gbps, floor):
    text = f"{STREAM}dcqcn = true\nrate_gbps = {rate_gbps}\n[dcqcn]\n"
    with pytest.raises(ConfigError, match=r"min_rate_mbps: .* never slow qp\[0\]"):
        parse_config(text + floor)
    assert parse_config(text + "min_rate_mbps = 49").dcqcn.min_rate_mbps == 49


def test_a_later_format_asks_for_a_later_release():
    assert parse_config(f"format = 1\n{UC}").qp == parse_config(UC).qp
    with pytest.raises(ConfigError, match=r"^f: format: 2 .* Install a newer rocetx\.$"):
        parse_config(f"format = 2\n[telemetry]\n{UC}", source="f")


def test_one_listener_serves_both_ip_versions():
    listener = QpConfig(transport="rc", qpn=0x11, cm_port=7471)
    before = listener.model_dump()
    four, six = (
        Config(local={"mac": "02:00:00:00:00:01", "ip": ip}, qp=[listener])
        for ip in ("192.0.2.1", "2001:db8::1")
    )
    assert (str(four.qp[0].remote_ip), str(six.qp[0].remote_ip)) == ("0.0.0.0", "::")
    assert listener.model_dump() == before
