"""Watches which files, programs and variables the processes of a task use."""
