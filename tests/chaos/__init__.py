"""Steady load, seeded faults, and a ledger that trusts nothing the queue says of itself. Run `make chaos`."""
