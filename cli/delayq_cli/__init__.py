"""The `delayq` command."""
