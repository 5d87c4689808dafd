"""An open RoCEv2 transmitter for FPGAs.

Importing this package does not import Amaranth; the components are in `rocetx.gateware`.
docs/interface.md says which names are stable.
"""

__version__ = "0.1.0"
