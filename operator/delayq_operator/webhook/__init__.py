"""The admission webhook that injects the sidecar, and the upkeep of its certificate."""
