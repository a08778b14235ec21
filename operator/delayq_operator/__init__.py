"""The Kubernetes operator and the injection webhook."""
