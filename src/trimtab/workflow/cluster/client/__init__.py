"""Submits runs to a cluster, and reads, cancels and removes them."""
