"""From a workflow file to a checked graph of tasks."""
