"""Runs one part: fetch, look in the cache, run, store."""
