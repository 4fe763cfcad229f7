"""The workflow operator, and submitting to it."""
