"""Runs one part inside its pod. It needs nothing of the API server."""
