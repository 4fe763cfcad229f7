"""Reads the clean table, split by date so that the model is judged on days later than any it saw."""

import csv

FIRST_TEST_DAY = "2015-01-01"


def load(path: str, *, test: bool) -> tuple[list[list[float]], list[int]]:
    with open(path, newline="") as file:
        rows = [row for row in list(csv.reader(file))[1:] if (row[0] >= FIRST_TEST_DAY) == test]
    return [[float(cell) for cell in row[1:-1]] for row in rows], [int(row[-1]) for row in rows]
