"""Tests the tests, by planting faults in the gateware. Run it with `scripts/mutate`."""
