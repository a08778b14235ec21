"""The claim, deliver, settle loop."""
