"""The process beside the app: a localhost API and push delivery."""
