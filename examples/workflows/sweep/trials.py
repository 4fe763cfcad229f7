"""Reads the trials' matrix values and results from $TRIMTAB_UPSTREAM."""

import json
import os
import sys
from typing import NamedTuple


class Trial(NamedTuple):
    cost: str
    gamma: str
    accuracy: float


def best_first() -> list[Trial]:
    """A trial that failed has no results, and is left out."""
    with open(os.environ["TRIMTAB_UPSTREAM"]) as file:
        instances = json.load(file).values()
    trials = [
        Trial(**instance["matrix"], **instance["results"])
        for instance in instances
        if instance["task"] == "train" and instance["results"]
    ]
    if not trials:
        sys.exit("Every trial failed. See: trimtab logs train")
    return sorted(trials, key=lambda trial: -trial.accuracy)
