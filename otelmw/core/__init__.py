"""Contexts, outcomes, signals, identity, the onion and its drivers. Standard library only."""
