"""What stands between the core and the wire. Internal: the Verilog blocks are the interface."""

from .adapter import MacAdapter
from .cmac import Cmac
from .rgmii import RgmiiMac

__all__ = ["Cmac", "MacAdapter", "RgmiiMac"]
