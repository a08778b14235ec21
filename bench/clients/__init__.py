"""The processes that send and handle messages: one adapter for each queue, on a driver for each language."""
