"""Installs a web shop's components in order, and moves them from version to version through migrations."""

from collections import deque
from typing import Annotated, Literal

from lightkube.models import core_v1 as core
from lightkube.models.apps_v1 import DeploymentSpec, StatefulSetSpec
from lightkube.models.batch_v1 import JobSpec
from lightkube.models.meta_v1 import LabelSelector, ObjectMeta
from lightkube.resources.apps_v1 import Deployment, StatefulSet
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import ConfigMap, Service
from pydantic import Field

from trimtab import (
    Child,
    Condition,
    Context,
    Desired,
    Event,
    Immutable,
    Model,
    Operator,
    PermanentError,
    Resource,
)

Version = Literal["1", "1.1", "2", "3"]

RECORD_FORMAT = "1"
ROLL_OUT = "roll-out"
# The graph of versions, with the steps of each move. Every step but ROLL_OUT is a migration Job.
MOVES: dict[tuple[Version, Version], list[str]] = {
    ("1", "1.1"): [ROLL_OUT],
    ("1.1", "1"): [ROLL_OUT],
    ("1", "2"): ["add-carts", ROLL_OUT],
    ("1.1", "2"): ["add-carts", ROLL_OUT],
    # In two phases: the new columns come before the code that needs them, and the old go after the old code.
    ("2", "3"): ["expand", ROLL_OUT, "contract"],
}


class ReleaseSpec(Model):
    version: Version
    repository: str
    """Where the images are, as REPOSITORY/COMPONENT:VERSION."""
    storage: Annotated[str, Immutable()] = Field(default="1Gi", pattern=r"^[1-9][0-9]*[MGT]i?$")
    """The size of the database's volume."""


class Progress(Model):
    version: Version
    """The last version that was reached in full."""
    moving_to: Version | None = None
    step: str | None = None
    """The step of that move which is under way. Those before it are done."""


class Release(
    Resource[ReleaseSpec, Progress],
    group="examples.trimtab.dev",
    version="v1",
    columns={"Version": "status.version", "Next": "status.movingTo", "Step": "status.step"},
):
    """A web shop: a database, an API and a front end."""


operator = Operator("release")


@operator.reconciler(
    Release, owns=[ConfigMap, Service, StatefulSet, Deployment, Job], reads=[("v1/Pod", "shop")]
)
def reconcile(release: Release, context: Context) -> Desired:
    """Returns the current step, and a record of the next that is held until this one is finished."""
    name, wanted = release.name, release.spec.version
    stored = context.child(ConfigMap, f"{name}-progress")
    now = recorded(release, stored) if stored else release.status or Progress(version=wanted)

    children = stack(release, running_version(now))
    step = [f"StatefulSet/{name}-db", f"Deployment/{name}-api", f"Deployment/{name}-web"]
    job = None
    if now.moving_to and now.step and now.step != ROLL_OUT:
        job = f"{name}-{now.version}-to-{now.moving_to}-{now.step}".replace(".", "-")
        children.append(Child(migration(release, job, now.moving_to, now.step), once=True, after=step))
        step = [f"Job/{job}"]

    # The record describes the data, so like the database's volume it outlives the Release.
    if stored and not old_code_runs(release, running_version(now), context):
        record = Child(progress_record(release, advance(now, wanted)), keep=True, after=step)
    else:
        record = Child(progress_record(release, now), keep=True)

    conditions = report(now, wanted, job if job and has_failed(context.child(Job, job)) else None)
    return Desired(
        children=[record, *children],
        status=now,
        conditions=conditions,
        events=[Event(each.reason, each.message, warning=each.reason != "Moving") for each in conditions[:1]],
    )


def route(start: Version, goal: Version) -> list[Version]:
    """The versions after `start` on a shortest way to `goal`. Empty if there is no way, or no need."""
    ways, seen = deque([[start]]), {start}
    while ways:
        way = ways.popleft()
        if way[-1] == goal:
            return way[1:]
        for source, target in MOVES:
            if source == way[-1] and target not in seen:
                seen.add(target)
                ways.append([*way, target])
    return []


def advance(now: Progress, wanted: Version) -> Progress:
    """What follows the current step. A move that has begun is finished, whatever is wanted by then."""
    if now.moving_to and now.step:
        steps = MOVES[now.version, now.moving_to]
        if later := steps[steps.index(now.step) + 1 :]:
            return Progress(version=now.version, moving_to=now.moving_to, step=later[0])
        return Progress(version=now.moving_to)
    if way := route(now.version, wanted):
        return Progress(version=now.version, moving_to=way[0], step=MOVES[now.version, way[0]][0])
    return now


def running_version(now: Progress) -> Version:
    if now.moving_to is None or now.step is None:
        return now.version
    steps = MOVES[now.version, now.moving_to]
    return now.moving_to if steps.index(now.step) >= steps.index(ROLL_OUT) else now.version


def old_code_runs(release: Release, version: Version, context: Context) -> bool:
    """A Deployment counts as rolled out while its old pods are still shutting down."""
    return any(
        pod["metadata"]["labels"]["version"] != version and pod["status"]["phase"] in ("Pending", "Running")
        for pod in context.list("v1/Pod", labels={"shop": release.name})
    )


def has_failed(job: Job | None) -> bool:
    outcomes = job.status.conditions if job and job.status else None
    return any((each.type, each.status) == ("Failed", "True") for each in outcomes or [])


def report(now: Progress, wanted: Version, failed_job: str | None) -> list[Condition]:
    if failed_job:
        return stalled("Paused", f"Job/{failed_job} failed. Delete it to run it again.")
    if now.moving_to:
        return [Condition("Ready", False, "Moving", f"From {now.version} to {now.moving_to}: {now.step}")]
    if now.version == wanted:
        return []  # trimtab's own Ready follows the children.
    if way := route(now.version, wanted):
        return [Condition("Ready", False, "Moving", f"To {way[0]}, once every component is ready")]
    return stalled("NoRoute", f"No migrations lead from {now.version} to {wanted}.")


def stalled(reason: str, message: str) -> list[Condition]:
    """Not a PermanentError, which would also stop the repair of the components."""
    return [Condition("Ready", False, reason, message), Condition("Stalled", True, reason, message)]


def stack(release: Release, version: Version) -> list[Service | StatefulSet | Child]:
    """Each component is created, or moved to a new version, only when the one before it is ready."""
    db, api = f"{release.name}-db", f"{release.name}-api"
    return [
        service(release, "db", 5432),
        service(release, "api", 8000),
        service(release, "web", 8080),
        database(release, version),
        Child(deployment(release, "api", version, 8000, DB=db), after=[f"StatefulSet/{db}"]),
        Child(deployment(release, "web", version, 8080, API=api), after=[f"Deployment/{api}"]),
    ]


def database(release: Release, version: Version) -> StatefulSet:
    main = container(release, "db", version, 5432)
    main.volumeMounts = [core.VolumeMount(name="data", mountPath="/data")]
    size = core.VolumeResourceRequirements(requests={"storage": release.spec.storage})
    claim = core.PersistentVolumeClaimSpec(accessModes=["ReadWriteOnce"], resources=size)
    spec = StatefulSetSpec(
        selector=LabelSelector(matchLabels=labels_of(release, "db")),
        template=pod_template(release, version, main),
        volumeClaimTemplates=[core.PersistentVolumeClaim(metadata=ObjectMeta(name="data"), spec=claim)],
    )
    return StatefulSet(metadata=ObjectMeta(name=f"{release.name}-db"), spec=spec)


def deployment(release: Release, component: str, version: Version, port: int, **hosts: str) -> Deployment:
    spec = DeploymentSpec(
        selector=LabelSelector(matchLabels=labels_of(release, component)),
        template=pod_template(release, version, container(release, component, version, port, **hosts)),
    )
    return Deployment(metadata=ObjectMeta(name=f"{release.name}-{component}"), spec=spec)


def service(release: Release, component: str, port: int) -> Service:
    spec = core.ServiceSpec(selector=labels_of(release, component), ports=[core.ServicePort(port=port)])
    return Service(metadata=ObjectMeta(name=f"{release.name}-{component}"), spec=spec)


def migration(release: Release, name: str, version: Version, step: str) -> Job:
    main = container(release, "migrate", version, None, DB=f"{release.name}-db")
    main.args = [step]
    template = core.PodTemplateSpec(spec=core.PodSpec(restartPolicy="Never", containers=[main]))
    # No retries: whether a migration that stopped halfway may run again is for a person to say.
    return Job(metadata=ObjectMeta(name=name), spec=JobSpec(backoffLimit=0, template=template))


def pod_template(release: Release, version: Version, main: core.Container) -> core.PodTemplateSpec:
    metadata = ObjectMeta(labels=labels_of(release, main.name) | {"version": version})
    return core.PodTemplateSpec(metadata=metadata, spec=core.PodSpec(containers=[main]))


def container(
    release: Release, component: str, version: Version, port: int | None, **hosts: str
) -> core.Container:
    return core.Container(
        name=component,
        image=f"{release.spec.repository}/{component}:{version}",
        env=[core.EnvVar(name=f"{name}_HOST", value=host) for name, host in hosts.items()],
        readinessProbe=core.Probe(tcpSocket=core.TCPSocketAction(port=port)) if port else None,
    )


def labels_of(release: Release, component: str) -> dict[str, str]:
    return {"shop": release.name, "component": component}


def progress_record(release: Release, progress: Progress) -> ConfigMap:
    data = {"format": RECORD_FORMAT, **progress.model_dump(exclude_none=True)}
    return ConfigMap(metadata=ObjectMeta(name=f"{release.name}-progress"), data=data)


def recorded(release: Release, record: ConfigMap) -> Progress:
    """To misread a newer operator's record could run a migration twice."""
    if (found := (record.data or {}).get("format")) != RECORD_FORMAT:
        problem = f"has the format {found}, and this operator reads {RECORD_FORMAT}"
        raise PermanentError(f"ConfigMap/{release.name}-progress {problem}.", reason="UnknownFormat")
    return Progress.model_validate(record.data)
