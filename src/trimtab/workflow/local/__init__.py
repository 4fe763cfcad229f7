"""Runs workflows on this machine, and keeps their history."""
