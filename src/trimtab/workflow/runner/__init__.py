"""Runs one attempt of a task: fetches its inputs, looks in the cache, runs it, and stores its outputs."""
