"""RC through the generated rocetx_core. The cocotb tests are in the *_bench modules."""

import pytest
from scapy.contrib.roce import AETH
from scapy.layers.l2 import Ether

from rocetx.gateware.requester.rc.ack_processor import credits_of
from rocetx_sim.bench.core import core_parameters
from rocetx_sim.cocotb_runner import run_bench
from rocetx_sim.generated import generated_verilog
from rocetx_sim.model.responder import CREDITS
from tests.benches.captures import frames_of
from tests.benches.rc.cores import MANY, NARROW, PAIR
from tests.benches.slang import slang_findings
from tests.support import nic_capture

CORES = {"narrow": NARROW, "pair": PAIR, "many": MANY}


def cores(*names):
    marked = [
        pytest.param(CORES[name], id=name, marks=pytest.mark.xdist_group(f"rc-{name}"))
        for name in names
    ]
    return pytest.mark.parametrize("config", marked)


def run(config, bench, tests=None, **parameters):
    run_bench(
        generated_verilog(config),
        "rocetx_core",
        f"tests.gateware.requester.{bench}_bench",
        tests=tests,
        parameters=core_parameters(config) | parameters,
    )


@cores("narrow", "pair", "many")
def test_delivery(config):
    run(config, "delivery")


@cores("narrow", "many")
def test_a_second_front_end_accepts_banks_of_ultraram_and_the_extreme_widths(config):
    assert slang_findings("rocetx_core", generated_verilog(config)) == ""


@cores("pair")
def test_answers_timers_and_credits(config):
    run(config, "recovery")


def test_the_credit_codes_that_no_small_buffer_can_show():
    assert tuple(map(credits_of, range(31))) == CREDITS


@cores("pair")
def test_the_credits_of_a_real_connectx(config):
    packets = map(Ether, frames_of(nic_capture("mlx_cm_write.pcap")))
    codes = sorted({packet[AETH].syndrome for packet in packets if AETH in packet})
    assert codes
    run(config, "recovery", "zero_credits", credit_codes=codes)


@cores("pair", "many")
def test_errors_and_starting_anew(config):
    run(config, "error", None if config is PAIR else "fatal_nak|reconnects|only_itself")


@cores("pair", "many")
def test_sharing(config):
    run(config, "sharing", r"^(?!.*\.many_)" if config is PAIR else None)
