"""pytest and every cocotb bench import this first."""

import gc

# Amaranth and scapy make objects by the million. Collecting every 700 takes a tenth of the time.
gc.set_threshold(200_000)
