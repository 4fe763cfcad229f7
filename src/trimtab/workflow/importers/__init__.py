"""Turns the pipelines of other tools into workflow files."""
