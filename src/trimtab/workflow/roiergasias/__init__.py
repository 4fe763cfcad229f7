"""The Roiergasias format: its parser and its operator."""
