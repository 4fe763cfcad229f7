"""The native resources that a Valkey is made of."""

import hashlib
import json
from typing import Any

from api import GROUP, Backup, Bucket, Valkey
from server import PORT

Manifest = dict[str, Any]

MEMBER = f"{GROUP}/valkey"  # A label on each server's pod: the name of its Valkey.
TEMPLATE = f"{GROUP}/template"  # An annotation on it: a hash of what it was made from.
POD_NAME = "statefulset.kubernetes.io/pod-name"

DUMP = 'valkey-cli -h "$1" --rdb "/data/$(date -u +%Y%m%dT%H%M%SZ).rdb"'
# Only the first server, and only onto an empty volume. Valkey takes a snapshot as the start of its log.
RESTORE = """
case $POD in *-0) ;; *) exit ;; esac
[ -e /data/appendonlydir ] || { rclone copyto "$1" /data/appendonly.aof && test -f /data/appendonly.aof; }
"""


def secret(name: str, password: str) -> Manifest:
    return _object("v1", "Secret", name, immutable=True, stringData={"password": password})


def service(name: str, selector: dict[str, str]) -> Manifest:
    return _object("v1", "Service", name, spec={"selector": selector, "ports": [{"port": PORT}]})


def disruption_budget(valkey: Valkey) -> Manifest:
    spec = {"selector": {"matchLabels": {MEMBER: valkey.name}}, "maxUnavailable": 1}
    return _object("policy/v1", "PodDisruptionBudget", valkey.name, spec=spec)


def stateful_set(valkey: Valkey, replicas: int) -> Manifest:
    pod = _server_pod(valkey)
    digest = hashlib.sha256(json.dumps(pod).encode()).hexdigest()[:16]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": valkey.spec.storage}}}
    spec = {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},  # The operator chooses the order.
        "selector": {"matchLabels": {MEMBER: valkey.name}},
        "template": {
            "metadata": {"labels": {MEMBER: valkey.name}, "annotations": {TEMPLATE: digest}},
            "spec": pod,
        },
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    return _object("apps/v1", "StatefulSet", valkey.name, spec=spec)


def backup_job(valkey: Valkey, backup: Backup) -> Manifest:
    dump = _container("dump", valkey.spec.image, ["sh", "-c", DUMP, "dump", valkey.name], [_password(valkey)])
    upload = _rclone("upload", backup, ["rclone", "copy", "/data", _remote(backup.to)])
    pod = _pod([upload], [dump], restartPolicy="Never", volumes=[{"name": "data", "emptyDir": {}}])
    spec = {
        "schedule": backup.schedule,
        "timeZone": "Etc/UTC",
        "concurrencyPolicy": "Forbid",
        "jobTemplate": {"spec": {"template": {"spec": pod}}},
    }
    return _object("batch/v1", "CronJob", f"{valkey.name}-backup", spec=spec)


def _server_pod(valkey: Valkey) -> Manifest:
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
    ping = {"command": ["valkey-cli", "-e", "ping"]}
    server["readinessProbe"] = {"exec": ping, "periodSeconds": 5, "timeoutSeconds": 5}
    if restore := valkey.spec.restore:
        command = ["sh", "-c", RESTORE, "restore", _remote(restore.file)]
        return _pod([server], [_rclone("restore", restore, command, _field("POD", "metadata.name"))])
    return _pod([server], [])


def _rclone(name: str, bucket: Bucket, command: list[str], *environment: Manifest) -> Manifest:
    region = {"name": "RCLONE_S3_REGION", "value": "$(AWS_REGION)"}
    container = _container(name, bucket.image, command, [region, *environment])
    return container | {"envFrom": [{"secretRef": {"name": bucket.secret}}]}


def _remote(url: str) -> str:
    """In rclone's notation. Kubernetes would read a single `$` as the start of a variable."""
    return ":s3,provider=Other,env_auth,no_check_bucket:" + url.removeprefix("s3://").replace("$", "$$")


def _pod(containers: list[Manifest], first: list[Manifest], **more: Any) -> Manifest:
    user = {"runAsNonRoot": True, "runAsUser": 999, "fsGroup": 999}
    return {
        "initContainers": first,
        "containers": containers,
        "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": False,
        **more,
    }


def _container(name: str, image: str, command: list[str], environment: list[Manifest]) -> Manifest:
    return {
        "name": name,
        "image": image,
        "command": command,
        "env": environment,
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _password(valkey: Valkey) -> Manifest:
    """Under the name that valkey-cli looks for."""
    source = {"secretKeyRef": {"name": f"{valkey.name}-admin", "key": "password"}}
    return {"name": "REDISCLI_AUTH", "valueFrom": source}


def _field(name: str, path: str) -> Manifest:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _object(version: str, kind: str, name: str, **body: Any) -> Manifest:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **body}
