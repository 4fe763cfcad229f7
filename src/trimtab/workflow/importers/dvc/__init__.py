"""Turns a `dvc.yaml` into a workflow file. `pipeline.convert` is the entry point."""
