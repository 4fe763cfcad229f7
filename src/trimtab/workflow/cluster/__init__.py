"""The workflow operator, and its client."""
