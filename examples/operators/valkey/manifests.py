"""The native resources that a Valkey is made of."""

import hashlib
import json

from api import GROUP, Backup, Bucket, Valkey
from lightkube.models import core_v1 as core
from lightkube.models.apps_v1 import StatefulSetSpec, StatefulSetUpdateStrategy
from lightkube.models.batch_v1 import CronJobSpec, JobSpec, JobTemplateSpec
from lightkube.models.meta_v1 import LabelSelector, ObjectMeta
from lightkube.models.policy_v1 import PodDisruptionBudgetSpec
from lightkube.resources.apps_v1 import StatefulSet
from lightkube.resources.batch_v1 import CronJob
from lightkube.resources.core_v1 import Secret, Service
from lightkube.resources.policy_v1 import PodDisruptionBudget
from server import PORT

MEMBER = f"{GROUP}/valkey"  # A label on each server's pod: the name of its Valkey.
TEMPLATE = f"{GROUP}/template"  # An annotation on it: a hash of what it was made from.
POD_NAME = "statefulset.kubernetes.io/pod-name"

DUMP = 'valkey-cli -h "$1" --rdb "/data/$(date -u +%Y%m%dT%H%M%SZ).rdb"'
# Only the first server, and only onto an empty volume. Valkey takes a snapshot as the start of its log.
RESTORE = """
case $POD in *-0) ;; *) exit ;; esac
[ -e /data/appendonlydir ] || { rclone copyto "$1" /data/appendonly.aof && test -f /data/appendonly.aof; }
"""


def secret(name: str, password: str) -> Secret:
    return Secret(metadata=ObjectMeta(name=name), immutable=True, stringData={"password": password})


def service(name: str, selector: dict[str, str]) -> Service:
    spec = core.ServiceSpec(selector=selector, ports=[core.ServicePort(port=PORT)])
    return Service(metadata=ObjectMeta(name=name), spec=spec)


def disruption_budget(valkey: Valkey) -> PodDisruptionBudget:
    spec = PodDisruptionBudgetSpec(selector=_members(valkey), maxUnavailable=1)
    return PodDisruptionBudget(metadata=ObjectMeta(name=valkey.name), spec=spec)


def stateful_set(valkey: Valkey, replicas: int) -> StatefulSet:
    metadata = ObjectMeta(labels={MEMBER: valkey.name}, annotations={TEMPLATE: template_hash(valkey)})
    size = core.VolumeResourceRequirements(requests={"storage": valkey.spec.storage})
    claim = core.PersistentVolumeClaimSpec(accessModes=["ReadWriteOnce"], resources=size)
    spec = StatefulSetSpec(
        replicas=replicas,
        podManagementPolicy="Parallel",
        updateStrategy=StatefulSetUpdateStrategy(type="OnDelete"),  # The operator chooses the order.
        selector=_members(valkey),
        template=core.PodTemplateSpec(metadata=metadata, spec=_server_pod(valkey)),
        volumeClaimTemplates=[core.PersistentVolumeClaim(metadata=ObjectMeta(name="data"), spec=claim)],
    )
    return StatefulSet(metadata=ObjectMeta(name=valkey.name), spec=spec)


def template_hash(valkey: Valkey) -> str:
    return hashlib.sha256(json.dumps(_server_pod(valkey).to_dict(), sort_keys=True).encode()).hexdigest()[:16]


def backup_job(valkey: Valkey, backup: Backup) -> CronJob:
    dump = _container("dump", valkey.spec.image, ["sh", "-c", DUMP, "dump", valkey.name], [_password(valkey)])
    pod = _pod([_rclone("upload", backup, ["rclone", "copy", "/data", _remote(backup.to)])], [dump])
    pod.restartPolicy = "Never"
    pod.volumes = [core.Volume(name="data", emptyDir=core.EmptyDirVolumeSource())]
    spec = CronJobSpec(
        schedule=backup.schedule,
        timeZone="Etc/UTC",
        concurrencyPolicy="Forbid",
        jobTemplate=JobTemplateSpec(spec=JobSpec(template=core.PodTemplateSpec(spec=pod))),
    )
    return CronJob(metadata=ObjectMeta(name=f"{valkey.name}-backup"), spec=spec)


def _server_pod(valkey: Valkey) -> core.PodSpec:
    settings = valkey.spec.settings.at_start() | {
        "dir": "/data",
        "appendonly": "yes",
        "requirepass": "$(REDISCLI_AUTH)",
        "masterauth": "$(REDISCLI_AUTH)",
        "replica-announce-ip": "$(ADDRESS)",
        # It starts as the replica of nobody, and serves nothing until the operator gives it a role.
        "replicaof": "$(ADDRESS) 0",
        "replica-serve-stale-data": "no",
        "repl-diskless-sync-delay": "0",
    }
    flags = [word for name, value in settings.items() for word in (f"--{name}", *value.split())]
    environment = [_password(valkey), _field("ADDRESS", "status.podIP")]
    server = _container("valkey", valkey.spec.image, ["valkey-server", *flags], environment)
    ping = core.ExecAction(command=["valkey-cli", "-e", "ping"])
    server.readinessProbe = core.Probe(exec=ping, periodSeconds=5, timeoutSeconds=5)
    if restore := valkey.spec.restore:
        command = ["sh", "-c", RESTORE, "restore", _remote(restore.file)]
        return _pod([server], [_rclone("restore", restore, command, _field("POD", "metadata.name"))])
    return _pod([server], [])


def _rclone(name: str, bucket: Bucket, command: list[str], *environment: core.EnvVar) -> core.Container:
    region = core.EnvVar(name="RCLONE_S3_REGION", value="$(AWS_REGION)")
    container = _container(name, bucket.image, command, [region, *environment])
    container.envFrom = [core.EnvFromSource(secretRef=core.SecretEnvSource(name=bucket.secret))]
    return container


def _remote(url: str) -> str:
    """In rclone's notation. Kubernetes would read a single `$` as the start of a variable."""
    return ":s3,provider=Other,env_auth,no_check_bucket:" + url.removeprefix("s3://").replace("$", "$$")


def _pod(containers: list[core.Container], first: list[core.Container]) -> core.PodSpec:
    seccomp = core.SeccompProfile(type="RuntimeDefault")
    user = core.PodSecurityContext(runAsNonRoot=True, runAsUser=999, fsGroup=999, seccompProfile=seccomp)
    return core.PodSpec(
        initContainers=first, containers=containers, securityContext=user, automountServiceAccountToken=False
    )


def _container(name: str, image: str, command: list[str], environment: list[core.EnvVar]) -> core.Container:
    return core.Container(
        name=name,
        image=image,
        command=command,
        env=environment,
        volumeMounts=[core.VolumeMount(name="data", mountPath="/data")],
        securityContext=core.SecurityContext(
            allowPrivilegeEscalation=False, capabilities=core.Capabilities(drop=["ALL"])
        ),
    )


def _password(valkey: Valkey) -> core.EnvVar:
    """Under the name that valkey-cli looks for."""
    key = core.SecretKeySelector(name=f"{valkey.name}-admin", key="password")
    return core.EnvVar(name="REDISCLI_AUTH", valueFrom=core.EnvVarSource(secretKeyRef=key))


def _field(name: str, path: str) -> core.EnvVar:
    source = core.EnvVarSource(fieldRef=core.ObjectFieldSelector(fieldPath=path))
    return core.EnvVar(name=name, valueFrom=source)


def _members(valkey: Valkey) -> LabelSelector:
    return LabelSelector(matchLabels={MEMBER: valkey.name})
