"""The planner, and the values that it exchanges with whatever runs the tasks. It does no I/O."""
