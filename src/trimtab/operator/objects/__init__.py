"""Reads one Kubernetes object: its owner, its other writers, and whether it is ready."""
