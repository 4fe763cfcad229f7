"""Runs an operator as a process: controllers, queues, leader election, logs, metrics and probes."""
