"""The Roiergasias format: its parser, its steps, its command-line program and its operator."""
