"""Artifacts, the cache and logs, kept by content in a folder or a bucket."""
