"""Workflows of random shape, what becomes of each attempt in them, and what the planner makes of that."""

import json
import random
from pathlib import Path
from typing import NamedTuple

import msgspec

from trimtab.workflow.core.planner import Planner
from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.spec import loading

# More parts than keep their Jobs, with results that fill a journal page and a ConfigMap of needs.
WIDE = json.dumps(
    {
        "tasks": {
            "wide": {"run": "x", "matrix": {"i": 36}, "allow_failure": True},
            "gather": {"run": "x", "needs": ["wide"]},
        }
    }
)


class Prediction(NamedTuple):
    state: str
    records: dict
    attempts: set  # Each instance and attempt that gets a pod.


def random_workflow(dice, most_tasks=6):
    tasks = {}
    for number in range(dice.randint(1, most_tasks)):
        tasks[f"t{number}"] = _random_task(dice, tasks)
    last = {"finally": {"last": _random_task(dice, {})}} if dice.random() < 0.3 else {}
    return json.dumps({"tasks": tasks, **last})


def _random_task(dice, earlier):
    task = {"run": "x", "needs": dice.sample(list(earlier), min(len(earlier), dice.randint(0, 2)))}
    plain = [name for name, other in earlier.items() if "matrix" not in other]
    if dice.random() < 0.35:
        dynamic = plain and dice.random() < 0.6
        task["matrix"] = {"i": f"${{{dice.choice(plain)}.count}}" if dynamic else dice.randint(1, 3)}
        if dice.random() < 0.3:
            task["parallel"] = 1
    if plain and dice.random() < 0.3:
        task["when"] = dice.choice(["${%s.count} >= 1", "${%s.state} == failed"]) % dice.choice(plain)
    if dice.random() < 0.4:
        task["retries"] = dice.randint(1, 2)
    if dice.random() < 0.25:
        task["allow_failure"] = True
    return task


def outcome_of(run, instance, attempt):
    """The same however often it is asked. A run's name holds the seed."""
    dice = random.Random(f"{run} {instance} {attempt}")
    if dice.random() < 0.2:
        return TaskOutcome(state="failed", exit_code=1, reason="exit code 1")
    results = {"count": dice.randint(0, 3)}
    if instance.startswith("wide"):
        results["bulk"] = dice.randbytes(1400).hex()
    encoded = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in results.items()}
    return TaskOutcome(state="succeeded", exit_code=0, results=encoded)


def predict(run, text):
    planner, attempts = Planner(loading.parse(text, Path(run)), run, ""), set()
    task_states = TaskStates()  # Unlike the planner, it keeps a record for a matrix that turned out empty.
    task_states.update(planner.changes())
    while part := planner.take(float("inf")):
        attempts.add((part.name, part.attempt))
        planner.finish(part, outcome_of(run, part.name, part.attempt), 0)
        task_states.update(planner.changes())
    return Prediction(planner.state, digest(task_states.records()), attempts)


def digest(records):
    return {r.name: (r.state, r.attempts, r.reason, msgspec.json.encode(r.results)) for r in records}
