"""Formats an operator's logs, and keeps the values of Secrets out of them."""
