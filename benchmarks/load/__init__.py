"""Drives `examples/service` on loopback, through faults, and checks the figures afterwards."""
