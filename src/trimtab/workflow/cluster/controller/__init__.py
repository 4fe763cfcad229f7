"""The workflow operator, which turns a `Workflow` into Jobs."""
