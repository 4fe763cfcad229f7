"""One rank's side of a launch. Rank 0 looks in the cache, and gives the outcome of the whole group."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Annotated

from msgspec import Meta, Struct

from trimtab.errors import UserError
from trimtab.workflow.core.records import DONE, Artifact, TaskOutcome
from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.runner.cache.record import UsageRecord
from trimtab.workflow.runner.checkpoint import Checkpoint
from trimtab.workflow.runner.context import Listener, Stop
from trimtab.workflow.runner.group import checkpoints, first_failure, variables
from trimtab.workflow.runner.group.checkpoints import GroupCheckpoint, PartWriter
from trimtab.workflow.runner.group.exchange import Exchange
from trimtab.workflow.runner.group.first_failure import RankFailure
from trimtab.workflow.spec import limits
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import in_parallel
from trimtab.workflow.store.tree import Tree
from trimtab.workflow.store.workspace import Workspace

# How long a rank that has only lost its peer waits for that peer to say why it ended.
_CAUSE_SECONDS = 5.0
_NAME_SECONDS = 120.0


class GroupPlan(Struct):
    """Rank 0 writes it. With no key, the task does not run."""

    key: str | None = None
    nodes: Annotated[int, Meta(ge=1, le=limits.NODES)] = 1
    checkpoint: GroupCheckpoint | None = None
    port: int = 0
    # On one machine, the GPUs of all ranks.
    devices: list[str] | None = None


class RankResult(Struct):
    rank: int
    outputs: dict[str, Artifact]
    # What it read, as JSON, and why that may not be cached.
    reads: str
    uncached: str | None
    peak_memory: int | None
    cpu_seconds: float | None
    image: str | None


class Rank:
    def __init__(
        self, part: Part, number: int, exchange: Exchange, address: str, listener: Listener, outside: Stop
    ) -> None:
        """`address` is that of rank 0. `outside` stops this rank, as a cancel or an eviction does."""
        self.number, self._part, self._nodes, self._exchange = number, part, part.nodes, exchange
        self._address, self._listener, self._outside = address, listener, outside
        # This is also set once another rank has failed.
        self.stop = Stop()
        self.parts: PartWriter | None = None
        # When a rank that has saved nothing last wrote down what it has read. The watcher uploads that.
        self.silent_at: float | None = None
        self._plan: GroupPlan | None = None
        self._ended, self._has_reported, self._has_gathered = threading.Event(), False, False

    def run(self, attempt: Callable[[], TaskOutcome]) -> TaskOutcome:
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        try:
            outcome = attempt()
        except BaseException:
            self.failed(TaskOutcome(state="failed", reason="trimtab has a bug"))
            raise
        finally:
            self._ended.set()
        with contextlib.suppress(UserError, OSError):
            if outcome.state == "failed" and self._has_gathered:
                # Every script has succeeded, so no rank is to blame.
                outcome.rank = self.number
                return outcome
            if outcome.state not in (*DONE, "waiting"):
                self.failed(outcome)
                return first_failure.outcome_of_group(cause, outcome) if (cause := self._cause()) else outcome
            if not self.number and not self._plan:
                self._exchange.put("plan", GroupPlan())
            for launch in self._exchange.launches() if not self.number and self._plan else ():
                launch.remove(checkpoints.PART)
        return outcome

    def _watch(self) -> None:
        next_look = 0.0
        while not self._ended.wait(0.05):
            self.stop.asked |= self._outside.asked
            self.stop.forced = self._outside.forced
            if time.monotonic() >= next_look:
                with contextlib.suppress(UserError, OSError):
                    self.stop.asked |= bool(self._exchange.get("stop", bool))
                    if self.parts and (seen := self.silent_at):
                        self.silent_at = None
                        self.parts.put_silence(seen)
                next_look = time.monotonic() + self._exchange.longest_pause

    def failed(self, outcome: TaskOutcome) -> None:
        """Stops the other ranks. A rank that was stopped by one of them has nothing to tell."""
        if not self._has_reported and (outcome.state == "failed" or self._outside.asked):
            self._has_reported = True
            # A rank's scripts may fail by themselves when they are told to stop.
            told = TaskOutcome(state="cancelled") if self._outside.asked else outcome
            failure = first_failure.describe(self.number, time.time(), told, self._listener.last_output)
            with contextlib.suppress(UserError, OSError):
                self._exchange.put(f"failed-{self.number}", failure)
                # A peer that is still dying must be left to report its own error.
                if not failure.lost_peer:
                    self._exchange.put("stop", True)

    def _cause(self) -> RankFailure | None:
        deadline = time.monotonic() + _CAUSE_SECONDS
        while (cause := first_failure.first(self._exchange.all("failed-", RankFailure))) and cause.lost_peer:
            if time.monotonic() > deadline:
                self._exchange.put("stop", True)
                break
            time.sleep(0.2)
        return cause

    def is_wanted(self) -> bool:
        """For the other ranks: waits until rank 0 has looked in the cache."""
        self._plan = self._plan or self._exchange.wait(
            lambda: self._exchange.get("plan", GroupPlan), self.stop.check
        )
        return self._plan.key is not None

    def begin(self, key: str, granted: Mapping[str, str], folder: str, workspace: Workspace) -> None:
        """Puts the group's checkpoint in `folder`."""
        if not self.number:
            port = variables.free_port() if self._address == variables.LOOPBACK else variables.USUAL_PORT
            devices = granted[variables.GPUS].split(",") if variables.GPUS in granted else None
            self._plan = GroupPlan(key, self._nodes, self._last_checkpoint(), port, devices)
            self._exchange.put("plan", self._plan)
        assert self._plan
        if self._plan.key != key:
            raise BadValue("its inputs are not those of rank 0. One at a URL may have changed meanwhile")
        if saved := self._plan.checkpoint:
            scanner = Scanner(folder, Ledger(), workspace.scanner.meter)
            into = Workspace(scanner, store := self._exchange.store, None, "", self._listener.notice)
            into.write("", store.tree_of(saved.files), {})

    def _last_checkpoint(self) -> GroupCheckpoint | None:
        for launch in self._exchange.launches():
            if (plan := launch.get("plan", GroupPlan)) and plan.key:
                return checkpoints.join_parts(launch, plan.nodes, plan.checkpoint, self._listener.notice)
        return None

    def start(self, checkpoint: Checkpoint, is_pod: bool) -> dict[str, str]:
        """Returns the rank's variables once every rank is ready, so that no launcher waits in vain."""
        assert self._plan
        exchange = self._exchange
        exchange.put(f"ready-{self.number}-{'resumed' if checkpoint.exists() else 'fresh'}", True)
        if not self.number:
            ready = exchange.wait(lambda: self._from_all("ready-", self._nodes), self.stop.check)
            exchange.put("start", "resumed" if all(name.endswith("resumed") for name in ready) else "fresh")
        if (
            exchange.wait(lambda: exchange.get("start", str), self.stop.check) == "fresh"
            and checkpoint.exists()
        ):
            checkpoint.set_aside("another rank cannot use the checkpoint")
            checkpoint.begin()
        self._wait_for_name()
        self.parts = PartWriter(exchange, self.number, checkpoint.metadata_file, checkpoint.places())
        devices = variables.share_of(self._plan.devices or [], self.number, self._nodes)
        processes = max(1, self._part.task.gpus if is_pod else len(devices))
        given = variables.for_rank(
            self._part.task, self.number, self._nodes, processes, self._address, self._plan.port
        )
        return given | ({variables.GPUS: ",".join(devices)} if devices else {})

    def _from_all(self, prefix: str, count: int) -> list[str] | None:
        return names if len(names := self._exchange.names(prefix)) >= count else None

    def _wait_for_name(self) -> None:
        """The cluster's DNS learns of a pod a moment after it has started."""
        deadline = time.monotonic() + _NAME_SECONDS

        def is_known() -> bool:
            try:
                return bool(socket.getaddrinfo(self._address, None))
            except socket.gaierror as error:
                if time.monotonic() > deadline:
                    raise BadValue(
                        f"the cluster's DNS does not know {self._address}: {error.strerror}"
                    ) from None
                return False

        self._exchange.wait(is_known, self.stop.check)

    def hand_in(self, result: RankResult) -> None:
        self._exchange.put(f"result-{self.number}", result)

    def gather(self) -> list[tuple[RankResult, UsageRecord]]:
        """For rank 0: waits for the others, and returns each one's result and what it read."""
        self._exchange.wait(lambda: self._from_all("result-", self._nodes - 1), self.stop.check)
        self._has_gathered = True
        return in_parallel(self._result_of, range(1, self._nodes))

    def _result_of(self, rank: int) -> tuple[RankResult, UsageRecord]:
        result = self._exchange.get(f"result-{rank}", RankResult)
        if not result or result.rank != rank or not (reads := UsageRecord.decode(result.reads)):
            raise BadValue(f"what rank {rank} reported is damaged. Run the task again")
        return result, reads

    def restored(self, stored: str) -> Tree:
        """What every rank started with, at that path below the folder of checkpoints."""
        saved = self._plan and self._plan.checkpoint
        tree = self._exchange.store.tree_of(saved.files) if saved else {}
        return {p[len(stored) + 1 :]: entry for p, entry in tree.items() if f"{p}/".startswith(f"{stored}/")}

    def put_last_part(self, folder: str, is_whole: bool) -> None:
        """Call this when the attempt has ended, unless the whole group has succeeded."""
        if self.parts and not self.parts.has_saved:
            self.parts.put_silence(time.time())
        elif self.parts and not is_whole:
            self._exchange.put(f"{checkpoints.CUT_SHORT}{self.number}", True)
        elif self.parts and disk.has_content(folder):
            self.parts.put_files(Scanner(folder, Ledger()).scan(""), folder, time.time())
