"""The queue itself, and what all delayq processes share."""
