"""Turns the bytes of a user's file into text."""

import json


def decode(data: bytes, errors: str = "strict") -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)
