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


def main() -> None:
    headings = ["LUTs", "Flip-flops", "Block RAMs", "Depth"]
    tables = transmit_path().model_dump(exclude_unset=True)
    rows: list[list[object]] = []
    for width in WIDTHS:
        # The regressions show that there is no idle cycle at any width.
        beats = -(-8 * (_PAYLOAD_BYTES + _HEADER_BYTES) // width)
        figures = _figures(tables | {"core": tables["core"] | {"width": width}})
        rows.append([width, *figures, f"{8 * _PAYLOAD_BYTES / beats / 10:.1f}"])
    print_table(["Transmit path: bits", *headings, "Gb/s for each 100 MHz"], rows)
    print(flush=True)
    tables = full_core().model_dump(exclude_unset=True)
    rows = []
    for count in _QUEUE_PAIRS:
        more = [tables["qp"][0] | {"qpn": 0x100 + n, "cm_port": 8000 + n} for n in range(count)]
        rows.append([count, *_figures(tables | {"qp": [*tables["qp"], *more][:count]})])
    print_table(["Full core: queue pairs", *headings], rows)


if __name__ == "__main__":
    main()
