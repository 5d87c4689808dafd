"""The example design, which every board shares."""

from .design import ExampleDesign
from .verilog_source import VerilogSource

__all__ = ["ExampleDesign", "VerilogSource"]
