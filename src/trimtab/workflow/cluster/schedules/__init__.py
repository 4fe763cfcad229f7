"""Runs at set times: the `CronWorkflow` resource, its clock, and its reconciler."""
