"""The planner against the manual's rules, on random graphs."""

import itertools
import json
import random
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from support.rounds import ROUNDS

from trimtab.workflow.core.planner import Planner, backoff
from trimtab.workflow.core.records import UNFINISHED, TaskOutcome
from trimtab.workflow.core.run_state import TaskStates
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.model import Task, WorkflowFile

SEEDS = range(250 * ROUNDS)


def plan(*tasks):
    return Planner(WorkflowFile(name="w", tasks={task.name: task for task in tasks}), "run", "time")


class Drawn:
    """A random task, and what fate has in store for it."""

    def __init__(self, name, final, earlier, chance):
        def maybe(share, choices):
            return chance.choice(choices) if choices and chance.random() < share else None

        plain = [other for other in earlier if not other.is_matrix]
        self.name, self.final = name, final
        self.needs = chance.sample(earlier, min(len(earlier), chance.randrange(3)))
        self.source = maybe(0.15, plain)
        self.size = None if self.source else maybe(0.3, [0, 1, 3, 3])
        self.is_matrix = bool(self.source) or self.size is not None
        self.watched, self.wanted = maybe(0.2, earlier), chance.choice(["succeeded", "failed", "skipped"])
        self.gate = None if self.watched else maybe(0.15, plain)
        self.picky = self.is_matrix and not (self.watched or self.gate) and chance.random() < 0.3
        self.retries, self.parallel = chance.randrange(3), maybe(0.5 * self.is_matrix, [1, 2])
        self.allow_failure, self.answer = chance.random() < 0.3, maybe(0.15, [True, True, False])
        # Its result, and how often each instance fails before it succeeds.
        self.n, self.failures = chance.randrange(4), chance.choices([0, 1, 3], [6, 1, 1], k=3)

    @property
    def before(self):
        return [*self.needs, *filter(None, (self.source, self.watched, self.gate))]

    def keys(self):
        keys = {
            "run": "x",
            "needs": [need.name for need in self.needs],
            "matrix": self.is_matrix and {"i": f"${{{self.source.name}.n}}" if self.source else self.size},
            "when": (self.watched and f"${{{self.watched.name}.state}} == {self.wanted}")
            or (self.gate and f"${{{self.gate.name}.n}} > 0")
            or (self.picky and "$i != 1"),
            "retries": self.retries,
            "parallel": self.parallel,
            "allow_failure": self.allow_failure,
            "approve": self.answer is not None,
        }
        return {key: value for key, value in keys.items() if value}

    def instances(self, size):
        return [f"{self.name}[i={i}]" for i in range(size or 0)] or [self.name]

    def predict(self, states):
        """Each instance's state and attempts, given the earlier tasks' states."""

        def whole(state):
            return dict.fromkeys(self.instances(self.size), (state, 0))

        for other in self.before:
            stops = states[other] == "skipped" or (states[other] == "failed" and not other.allow_failure)
            if stops and other is not self.watched and other.final == self.final:
                return whole("skipped")
        if self.gate and states[self.gate] != "succeeded":
            return whole("failed")
        if (self.gate and not self.gate.n) or (self.watched and states[self.watched] != self.wanted):
            return whole("skipped")
        if self.source and states[self.source] != "succeeded":
            return whole("failed")
        if (size := self.source.n if self.source else self.size) == 0:
            return whole("succeeded")
        return {name: self._fate(i) for i, name in enumerate(self.instances(size))}

    def _fate(self, i):
        if self.answer is False or (self.picky and i == 1):
            return "skipped", 0
        return "failed" if self.failures[i] > self.retries else "succeeded", min(
            self.failures[i], self.retries
        ) + 1


def draw(chance):
    count, tasks = chance.randint(1, 8), []
    first_final = chance.randint(max(1, count - 3), count)
    for n in range(count):
        tasks.append(Drawn(f"t{n}", n >= first_final, tasks[:], chance))
    file = {"tasks": {}, "finally": {}}
    for task in chance.sample(tasks, count):
        file["finally" if task.final else "tasks"][task.name] = task.keys()
    return {task.name: task for task in tasks}, loading.parse(json.dumps(file), Path("w.yaml"))


class Run:
    """Takes, ends and approves in random order, and checks what must hold at every start."""

    def __init__(self, tasks, workflow, chance):
        self.tasks, self.chance, self.planner = tasks, chance, Planner(workflow, "run", "time")
        self.running, self.started, self._task_states = [], [], TaskStates()
        self.now, self._not_before, self._approved = 0, {}, set()

    @property
    def states(self):
        self._task_states.update(self.planner.changes())
        return self._task_states

    def go(self, steps=10_000, stopping=()):
        for _ in range(steps):
            if self.planner.state != "running":
                break
            self.now += self.chance.random()
            move = self.chance.random()
            if move < 0.5 and (part := self.planner.take(self.now)):
                self._start(part)
            elif move < 0.6 and self.planner.waiting:
                name = self.chance.choice(list(self.planner.waiting))
                self._approved.add(name)
                self.planner.answer(name, self.tasks[name].answer)
            elif self.running:
                self._finish(self.running.pop(self.chance.randrange(len(self.running))), stopping)
        return self

    def ending(self):
        assert self.planner.state != "running" and not self.running, "the run is stuck"
        assert +self.states.counts == Counter(record.state for record in self.states.records())
        return {record.name: (record.state, record.attempts) for record in self.states.records()}

    def _start(self, part):
        task = self.tasks[part.task.name]
        before = {
            other.name for other in self.tasks.values() if other in task.before or other.final < task.final
        }
        assert not [r for r in self.states.records() if r.task in before and r.state in UNFINISHED]
        assert part.attempt == 1 + sum(other.name == part.name for other in self.started)
        assert self.now >= self._not_before.get(part.name, 0)
        assert task.answer is None or task.name in self._approved
        assert sum(other.task is part.task for other in self.running) < (task.parallel or 3)
        self.running.append(part)
        self.started.append(part)

    def _finish(self, part, stopping):
        task = self.tasks[part.task.name]
        if part in stopping and self.chance.random() < 0.5:
            outcome = TaskOutcome(state="cancelled")
        elif part.attempt <= task.failures[int(part.values.get("i", 0))]:
            outcome = TaskOutcome(state="failed")
            self._not_before[part.name] = self.now + 2 ** (part.attempt - 1)
        else:
            outcome = TaskOutcome(state="succeeded", results={"n": msgspec.Raw(b"%d" % task.n)})
        self.planner.finish(part, outcome, self.now)


def verdict(states):
    return (
        "failed"
        if any(state == "failed" and not task.allow_failure for task, state in states)
        else "succeeded"
    )


def test_a_run_ends_as_the_manual_says_in_whatever_order_its_tasks_end():
    for seed in SEEDS:
        tasks, workflow = draw(chance := random.Random(seed))
        expected, states = {}, {}
        for task in tasks.values():
            expected |= (own := task.predict(states))
            states[task] = min(
                (state for state, _ in own.values()), key=["failed", "succeeded", "skipped"].index
            )
        outcome = verdict(pair for pair in states.items() if not pair[0].final)
        runs = [Run(tasks, workflow, chance).go() for _ in range(2)]
        for run in runs:
            assert (run.ending(), run.planner.state) == (expected, verdict(states.items())), seed
            assert all(p.values["TRIMTAB_OUTCOME"] == outcome for p in run.started if p.task.final), seed
        # What a task is given goes into the cache's key.
        one, other = ({(part.name, part.attempt): part for part in run.started} for run in runs)
        assert one == other, seed


def test_after_a_cancel_only_finally_starts_and_a_cancel_during_that_ends_it():
    for seed in SEEDS:
        tasks, workflow = draw(chance := random.Random(seed))
        run = Run(tasks, workflow, chance).go(chance.randrange(20))
        state, count = run.planner.state, len(run.started)
        ended = {r.name: (r.state, r.attempts) for r in run.states.records() if r.state not in UNFINISHED}
        before_finally = any(r.state in UNFINISHED and not tasks[r.task].final for r in run.states.records())
        run.planner.cancel()
        ending = run.go(stopping=run.running[:]).ending()
        assert run.planner.state == ("cancelled" if state == "running" else state), seed
        assert ended.items() <= ending.items() and not any(map(run.states.counts.get, UNFINISHED)), seed
        for part in run.started[count:]:
            assert before_finally and part.values["TRIMTAB_OUTCOME"] == "cancelled", seed
        if before_finally:
            assert not [r for r in run.states.records() if tasks[r.task].final and r.state == "cancelled"], (
                seed
            )


def test_a_final_task_that_mentions_a_result_which_only_left_out_fails_and_says_so():
    text = """
        tasks: {a: {run: x}, b: {run: x}}
        finally: {f: {run: 'echo ${a.n}', when: '${a.state} != failed'}}
    """
    planner = Planner(loading.parse(text, Path("w.yaml")), "run", "time", only=["b"])
    planner.finish(planner.take(0), TaskOutcome(state="succeeded"), 0)
    assert planner.take(0) is None and "--only left a out" in planner.changes()[-1].reason


def test_retries_back_off_up_to_a_minute():
    planner, starts = plan(Task(name="t", retries=8)), []
    for now in range(300):
        if part := planner.take(now):
            starts.append(now)
            planner.finish(part, TaskOutcome(state="failed"), now)
    waits = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert (waits, planner.state) == ([1, 2, 4, 8, 16, 32, 60, 60], "failed")
    assert backoff(5000) == 60


def test_a_task_that_waits_for_a_gpu_holds_up_no_other():
    planner = plan(Task(name="big", resources={"gpu": "2"}), Task(name="small"))
    assert planner.take(0, gpus=1).name == "small"
    assert planner.take(0, gpus=1) is None
    assert planner.take(0, gpus=2).name == "big"


@pytest.mark.parametrize("first", ["failed", "succeeded"])
def test_a_long_chain_needs_no_deep_stack(first):
    planner = plan(*(Task(name=f"t{n}", needs=(f"t{n - 1}",) if n else ()) for n in range(2000)))
    while part := planner.take(0):
        planner.finish(part, TaskOutcome(state=first), 0)
    assert planner.state == first
