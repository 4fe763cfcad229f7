"""Garbage collection of a store that several machines share."""
