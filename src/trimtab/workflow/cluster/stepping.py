"""One pass over a run: what its pods add to the journal, and which objects should exist."""

from typing import Any

from trimtab import Child, Context
from trimtab.workflow.cluster import names, verdict
from trimtab.workflow.cluster.journal import Entry, Reader
from trimtab.workflow.cluster.manifests import Manifests
from trimtab.workflow.cluster.replay import Launch, Replay
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.cluster.verdict import Verdict
from trimtab.workflow.records import Outcome
from trimtab.workflow.spec.values import BadValue

Object = dict[str, Any]

CONFIG_MAP, JOB, POD = "v1/ConfigMap", "batch/v1/Job", "v1/Pod"
MOST_DISRUPTIONS = 10
# The watches of Jobs and of pods run apart, so a Job may end before its pod has been seen.
_WATCH_SKEW = 10.0
_QUOTA_PAUSE = 2.0


class Memory:
    """What spares a pass from reading the whole journal again. A restart loses it, at no other cost."""

    def __init__(self, run: Workflow, runner_image: str) -> None:
        self.uid = run.uid
        self.replay = Replay(run)
        self.journal = Reader()
        self.manifests = Manifests(run, self.replay, runner_image)
        # The Jobs that were seen, to whether a pod of theirs was.
        self.seen: dict[str, bool] = {}
        # What the cluster's events last said about a Job or pod that does not start.
        self.complaints: dict[str, str] = {}
        self.refused: dict[str, str] = {}
        # What a quota on the number of Jobs or ConfigMaps last said, and when to ask it again.
        self.over_quota: tuple[str, float] | None = None
        self.next_inquiry = 0.0
        self.status_due: float | None = None

    def catch_up(self, context: Context) -> None:
        while True:
            for entry in self.journal.read(
                context.child(CONFIG_MAP, names.journal(self.replay.name, self.journal.page))
            ):
                self.replay.apply(entry)
            if not self.journal.page_is_full:
                return
            self.journal.turn()


def existing(kind: str, name: str) -> Child:
    """Keeps a child that is there already, without the cost of describing it."""
    api_version, _, bare = kind.rpartition("/")
    return Child({"apiVersion": api_version, "kind": bare, "metadata": {"name": name}}, once=True)


class Step:
    """A pass acts only on stored entries, so an outcome is recorded before what needs it starts."""

    def __init__(self, run: Workflow, memory: Memory, context: Context) -> None:
        self._run, self._memory, self._context, self._now = run, memory, context, context.now.timestamp()
        self.entries: list[Entry] = []
        self.children: list[object] = []
        self.verdicts: dict[str, Verdict] = {}
        self.wake: list[float] = []
        # The Jobs that have no pod, or one that does not start, for no reason that is known.
        self.silent: list[Object] = []
        pods = context.list(POD, labels={names.RUN: run.uid})
        pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
        self._pods = {pod["metadata"]["labels"].get(names.PART): pod for pod in pods}
        self._jobs = {job["metadata"]["name"]: job for job in context.children(JOB)}
        # If the cluster refused a child in the last pass: `Kind/name: why`.
        self._refusal = next((c.message for c in run.conditions if c.reason == "ReconcileError"), "")

    def take(self) -> None:
        replay, memory = self._memory.replay, self._memory
        # Until the cancellation is stored, nothing new should start.
        cancelling = self._run.spec.cancel and not replay.cancelled and replay.planner.state == "running"
        if "exceeded quota" in self._refusal:
            memory.over_quota = (self._refusal.partition(": ")[2], self._now + _QUOTA_PAUSE)
        tasks = {launch.part.task.name: launch.part.task for launch in replay.launches.values()}
        memory.manifests.forget_needs(but=set(tasks))
        for task in tasks.values():
            for piece in memory.manifests.needs_of(task)[1]:
                name = piece["metadata"]["name"]
                in_use = any(
                    launch.job in self._jobs
                    for launch in replay.launches.values()
                    if launch.part.task is task
                )
                self.children.append(existing(CONFIG_MAP, name) if in_use else Child(piece, once=True))
        for launch in replay.launches.values():
            self._follow(launch, may_start=not cancelling)
        if cancelling:
            self.entries.append(Entry(at=self._now, cancelled=True))
        for name in replay.planner.waiting:
            if name in self._run.spec.declined:
                self.entries.append(Entry(at=self._now, declined=name))
            elif name in self._run.spec.approved:
                self.entries.append(Entry(at=self._now, approved=name))
        # Ended parts must not hold the quota that the next ones wait for.
        for launch in () if memory.over_quota else replay.recent:
            pod = self._pods.get(launch.job)
            if launch.job in self._jobs and not (pod and verdict.is_busy(pod)):
                self._keep(launch.job)
        live = {launch.job for launch in replay.launches.values()}
        memory.seen = {job: had_pod for job, had_pod in memory.seen.items() if job in live}
        self._write_journal()

    def _keep(self, name: str) -> None:
        self.children += [existing(kind, name) for kind in (CONFIG_MAP, JOB) if self._has(kind, name)]

    def _has(self, kind: str, name: str) -> bool:
        return name in self._jobs if kind == JOB else self._context.child(kind, name) is not None

    def _write_journal(self) -> None:
        journal, name = self._memory.journal, self._run.name
        self.children += [existing(CONFIG_MAP, names.journal(name, page)) for page in range(journal.page)]
        if journal.text or self.entries:
            page = self._memory.manifests.config_map(
                names.journal(name, journal.page), data=journal.with_more(self.entries)
            )
            self.children.insert(0, page)
        if self.entries:
            self.wake.append(self._now)

    def _follow(self, launch: Launch, may_start: bool) -> None:
        job, pod, seen = self._jobs.get(launch.job), self._pods.get(launch.job), self._memory.seen
        if pod:
            found = verdict.judge(pod, self._now)
        elif launch.stopping:
            found = Verdict(look_again=self._now + 1) if job else Verdict(disrupted="cancelled")
        elif job:
            found = self._without_pod(job)
        elif launch.job in seen:
            found = Verdict(disrupted="its Job was deleted")
        else:
            found = self._start(launch) if may_start else Verdict()
        if job or pod:
            seen[launch.job] = seen.get(launch.job, False) or pod is not None
            # Pruning its Job is what stops a part.
            self.children += [] if launch.stopping else self._for_running(launch, job)
        if job and not (
            found.outcome or found.disrupted or found.running or found.stalled or launch.stopping
        ):
            self.silent.append(pod or job)
            found = found._replace(stalled=self._memory.complaints.get((pod or job)["metadata"]["uid"]))
        self.verdicts[launch.part.name] = found
        self.wake += [found.look_again] if found.look_again else []
        if found.outcome or found.disrupted:
            self._record(launch, found, pod)

    def _for_running(self, launch: Launch, job: Object | None) -> list[object]:
        """Its pod cannot start without the ConfigMap, so one that is missing is made again."""
        kept: list[object] = [existing(JOB, launch.job)] if job else []
        if self._has(CONFIG_MAP, launch.job):
            return [existing(CONFIG_MAP, launch.job), *kept]
        return [Child(self._memory.manifests.part(launch)[0], once=True), *kept] if job else []

    def _start(self, launch: Launch) -> Verdict:
        if launch.not_before > self._now:
            return Verdict(look_again=launch.not_before)
        # A pass with a refusal prunes nothing, so one that asks for nothing has to make the room.
        if (quota := self._memory.over_quota) and quota[1] > self._now:
            return Verdict(stalled=quota[0], look_again=quota[1])
        refusal = self._refusal.removeprefix(f"Job/{launch.job}: ")
        if refusal != self._refusal and ("is invalid" in refusal or "failed to create typed" in refusal):
            # Its other instances have the same template, and would be refused one slow retry at a time.
            self._memory.refused[launch.part.task.name] = f"the cluster refused its Job: {refusal[:500]}"
        for condition in self._run.conditions:  # Its patches cannot be mended, so waiting would not help.
            if condition.reason == "PatchFailed" and f" Job/{launch.job}:" in condition.message:
                self._memory.refused[launch.part.task.name] = condition.message[:500]
        if reason := self._memory.refused.get(launch.part.task.name):
            return Verdict(Outcome(state="failed", reason=reason))
        try:
            self.children += [Child(manifest, once=True) for manifest in self._memory.manifests.part(launch)]
        except BadValue as error:
            return Verdict(Outcome(state="failed", reason=str(error)))
        return Verdict()

    def _without_pod(self, job: Object) -> Verdict:
        if self._memory.seen.get(job["metadata"]["name"]) and not job["spec"].get("suspend"):
            return Verdict(disrupted="its pod was deleted")
        for condition in job.get("status", {}).get("conditions", ()):
            if condition["type"] in ("Complete", "Failed") and condition["status"] == "True":
                due = verdict.seconds(condition["lastTransitionTime"]) + _WATCH_SKEW
                return (
                    Verdict(disrupted="its pod was deleted") if self._now >= due else Verdict(look_again=due)
                )
        return Verdict(stalled="its Job is suspended, as by a queue" if job["spec"].get("suspend") else None)

    def _record(self, launch: Launch, found: Verdict, pod: Object | None) -> None:
        outcome = found.outcome
        if launch.stopping and not (outcome and outcome.state != "failed"):
            outcome = Outcome(state="cancelled")
        elif not outcome and launch.disruptions >= MOST_DISRUPTIONS:
            reason = (
                f"the cluster took its pod away {launch.disruptions + 1} times. The last: {found.disrupted}"
            )
            outcome = Outcome(state="failed", reason=reason[:600])
        started = verdict.main_state(pod).get("terminated", {}).get("startedAt") if pod else None
        self.entries.append(
            Entry(
                at=self._now,
                instance=launch.part.name,
                outcome=outcome,
                disrupted=None if outcome else (found.disrupted or "")[:600],
                started=verdict.seconds(started) if started else None,
                node=pod["spec"].get("nodeName") if pod else None,
            )
        )
