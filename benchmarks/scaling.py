"""How the core grows with its width and with its queue pairs."""

from rocetx.config import Config
from rocetx.config.core import WIDTHS
from rocetx_sim.generated import generated_verilog

from . import synthesis
from .designs import full_core, print_table, transmit_path

_QUEUE_PAIRS = (1, 2, 8, 64)
_PAYLOAD_BYTES = 4096
#: Of a WRITE Only over IPv4, with its ICRC.
_HEADER_BYTES = 74


def _figures(tables: dict[str, object]) -> list[object]:
    figures = synthesis.measure(generated_verilog(Config.model_validate(tables)), "rocetx_core")
    return [figures.luts, figures.flip_flops, f"{figures.block_rams:g}", figures.depth]


def _width_row(width: int) -> list[object]:
    tables = transmit_path().model_dump(exclude_unset=True)
    # The regressions show that there is no idle cycle at any width.
    beats = -(-8 * (_PAYLOAD_BYTES + _HEADER_BYTES) // width)
    figures = _figures(tables | {"core": tables["core"] | {"width": width}})
    return [width, *figures, f"{8 * _PAYLOAD_BYTES / beats / 10:.1f}"]


def _queue_pair_row(count: int) -> list[object]:
    tables = full_core().model_dump(exclude_unset=True)
    more = [tables["qp"][0] | {"qpn": 0x100 + n, "cm_port": 8000 + n} for n in range(count)]
    return [count, *_figures(tables | {"qp": [*tables["qp"], *more][:count]})]


def main() -> None:
    headings = ["LUTs", "Flip-flops", "Block RAMs", "Depth"]
    rate = "Gb/s for each 100 MHz"
    print_table(["Transmit path: bits", *headings, rate], map(_width_row, WIDTHS))
    print()
    print_table(["Full core: queue pairs", *headings], map(_queue_pair_row, _QUEUE_PAIRS))


if __name__ == "__main__":
    main()
