"""The localhost API."""
