"""Turns what a task used into a record, and tells later whether that record still holds."""
