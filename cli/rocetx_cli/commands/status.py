"""`rocetx status`: show a running board's link, queue pairs and counters, or change settings."""

import argparse
import contextlib
import dataclasses
import json
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import TypeAdapter

from rocetx.config.values import read_integer, real
from rocetx.errors import RocetxError
from rocetx.registers import REGISTERS
from rocetx.registers.example import EXAMPLE_REGISTERS
from rocetx_host.device import Device, Status, open_bar, open_serial
from rocetx_host.device.notation import cause_of

_JSON_VERSION = 1
_IN_HEX = {
    field.name
    for register in (*REGISTERS.values(), *EXAMPLE_REGISTERS)
    for field in register.fields
    if field.notation == "hex"
}
_IN_HEADINGS = {"id", "example_id", "major", "minor", "patch", "link_down", "apply"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --set, it exits with 1 if the link is down or a queue pair failed."
    way = parser.add_mutually_exclusive_group(required=True).add_argument
    way("--serial", metavar="PORT", help="the example design's UART, such as /dev/ttyUSB1")
    way("--bar", type=Path, metavar="FILE", help="a PCIe BAR's resource file in /sys")
    way("--functions", type=Path, metavar="FILE", help="Python that defines read() and write()")
    add = parser.add_argument
    add("--baud", type=int, default=115_200, help="for --serial (default: 115200)")
    add("--timeout", type=_seconds, default=0.5, metavar="SECONDS", help="for each serial reply")
    add("--offset", type=_number, default=0, help="where the core starts in the BAR (default: 0)")
    add("--set", type=_setting, nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    add("--qp", type=int, default=0, metavar="INDEX", help="the queue pair for --set (default: 0)")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    with _open(args) as device:
        if args.set:
            device.set(dict(args.set), qp=args.qp)
        status = device.status()
    if args.json:
        print(json.dumps({"version": _JSON_VERSION, **dataclasses.asdict(status)}, indent=2))
    else:
        _print(status)
    at_fault = status.core["link_down"] or any(qp["error"] for qp in status.qps)
    return 1 if at_fault and not args.set else 0


def _argument(read: Callable[[str], object]) -> Callable[[str], object]:
    def convert(text: str) -> object:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(cause_of(error)) from None

    return convert


_number = _argument(read_integer)
_seconds = _argument(TypeAdapter(Annotated[float, real(0.01, 600)]).validate_python)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no value. Write it like remote_qpn=0x42")
    return key, value.strip().strip('"')


def _open(args: argparse.Namespace) -> contextlib.AbstractContextManager[Device]:
    if args.serial is not None:
        return open_serial(args.serial, baud=args.baud, timeout=args.timeout)
    if args.bar:
        return open_bar(args.bar, offset=args.offset)
    try:
        names = runpy.run_path(str(args.functions))
    except Exception as error:  # the user's code may raise anything
        raise RocetxError(f"Cannot run {args.functions}: {error}. Give a Python file.") from None

    def call(name: str, *arguments: int) -> int:
        try:
            result = names[name](*arguments)
            return int(result) if name == "read" else 0
        except Exception as error:
            raise RocetxError(
                f"{name}() of {args.functions} failed: {error!r}. The file must define "
                "read(address), which returns a number, and write(address, value)."
            ) from None

    device = Device(lambda at: call("read", at), lambda at, value: call("write", at, value))
    return contextlib.nullcontext(device)


def _print(status: Status) -> None:
    core = status.core
    print(f"Link {'down' if core['link_down'] else 'up'}")
    if core["apply"]:
        print("Changed settings are not yet in effect: the core is still sending a message.")
    _print_section(f"Core, rocetx {core['major']}.{core['minor']}.{core['patch']}", core)
    for index, qp in enumerate(status.qps):
        _print_section(f"Queue pair {index}", qp)
    if status.example:
        _print_section("Example design", status.example)
    _print_section("Counters", status.counters)


def _print_section(heading: str, values: Mapping[str, int | str]) -> None:
    print(f"\n{heading}")
    for name, value in values.items():
        if name not in _IN_HEADINGS:
            print(f"  {name:24} {f'{value:#x}' if name in _IN_HEX else value}")
