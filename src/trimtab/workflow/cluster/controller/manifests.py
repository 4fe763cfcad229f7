"""Builds a part's ConfigMap and Job. Users' text travels in the ConfigMap, where nothing expands it."""

import base64
import json
import math
import re
import zlib
from typing import Any

import msgspec
from msgspec import structs

from trimtab import merge
from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.replay import Launch, Replay
from trimtab.workflow.cluster.resource import Workflow
from trimtab.workflow.core.records import Record
from trimtab.workflow.pod import task_spec
from trimtab.workflow.pod.task_spec import BASE, Folder, Need, TaskSpec
from trimtab.workflow.spec import values
from trimtab.workflow.spec.model import Task
from trimtab.workflow.spec.values import BadValue

Object = dict[str, Any]

MAIN = "main"
USER = 65532
RUNTIME, RUNTIME_VOLUME = f"{BASE}/{task_spec.RUNTIME}", f"trimtab-{task_spec.RUNTIME}"
# The image name in the cache key of a task that names no image.
DEFAULT_IMAGE = "trimtab"
_SECRET_MOUNT = {"name": f"trimtab-{task_spec.CREDENTIALS}", "mountPath": f"{BASE}/secret"}
_KEYS_MOUNT = {"name": "trimtab-keys", "mountPath": f"{BASE}/{task_spec.CREDENTIALS}"}
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
# After the task's own grace period the runner still has to store its checkpoint and log.
UPLOAD_SECONDS = 60
_INLINE_NEEDS = 2**14
_PIECE = 700_000  # A ConfigMap holds 1 MiB.
_LARGEST_TASK_SPEC = 10**6
_RUNNER = {"containers": MAIN, "initContainers": RUNTIME_VOLUME}
_LIMITS = {"memory": "memory", "disk": "ephemeral-storage", "gpu": "nvidia.com/gpu"}


class Manifests:
    def __init__(self, run: Workflow, replay: Replay, runner_image: str) -> None:
        self._run, self._replay, self._runner_image = run, replay, runner_image
        self.labels = {names.WORKFLOW: names.label(run.name), **({names.RUN: run.uid} if run.uid else {})}
        # Separates this cluster's runs from another's in a store. The operator sets it.
        self.store_prefix = ""
        # What the namespace sets for its pods. The operator fills it in, and a task's `pod` overrides it.
        self.account: Object = {}
        self._needs: dict[str, tuple[list[Need], list[Object]]] = {}

    def config_map(self, name: str, **content: object) -> Object:
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "labels": self.labels},
            **content,
        }

    def needs_of(self, task: Task) -> tuple[list[Need], list[Object]]:
        """The records of the task's needs. Large ones go in ConfigMaps that its instances share."""
        if task.name not in self._needs:
            groups = filter(None, map(self._replay.planner.groups.get, task.needs))
            needs = [
                Need(group.task.name, bool(group.task.matrix), list(group.records.values()))
                for group in groups
            ]
            data = msgspec.json.encode(needs)
            packed = zlib.compress(data, 1) if len(data) > _INLINE_NEEDS else b""
            pieces = [
                self.config_map(
                    names.needs(self._run.name, task.name, number),
                    binaryData={f"needs-{number}": base64.b64encode(packed[start : start + _PIECE]).decode()},
                    immutable=True,
                )
                for number, start in enumerate(range(0, len(packed), _PIECE))
            ]
            self._needs[task.name] = ([] if pieces else needs, pieces)
        return self._needs[task.name]

    def forget_needs(self, but: set[str]) -> None:
        self._needs = {task: needs for task, needs in self._needs.items() if task in but}

    def part(self, launch: Launch) -> list[Object]:
        part, task = launch.part, launch.part.task
        matrix = self._replay.planner.groups[task.name].records[part.name].matrix
        image = (
            values.fill(task.image, self._replay.planner.scope(matrix)) if task.image else self._runner_image
        )
        labels = self.labels | {names.TASK: names.label(task.name), names.PART: launch.job}
        annotations = {names.INSTANCE: part.name, names.LAUNCH: str(launch.number)}
        pieces = self.needs_of(task)[1]
        template = self._template(task, image, [launch.job, *(piece["metadata"]["name"] for piece in pieces)])
        fixed = {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"restartPolicy": "Never"},
        }
        for patch in (self.account, *task.pod, fixed):
            template = merge(template, patch)
        _require_runner(template["spec"])
        record = Record(
            name=part.name, task=task.name, matrix=matrix, state="running", attempts=part.attempt - 1
        )
        text = msgspec.json.encode(self._task_spec(launch, record, image, template))
        if len(text) > _LARGEST_TASK_SPEC:
            raise BadValue(
                "its scripts and values are over a ConfigMap's limit of 1 MiB. Move them into files"
            )
        metadata = {"name": launch.job, "labels": labels, "annotations": annotations}
        return [
            self.config_map(
                launch.job, metadata=metadata, data={task_spec.SPEC_FILE: text.decode()}, immutable=True
            ),
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                # Kueue reads its label from the Job.
                "metadata": metadata | {"labels": template["metadata"]["labels"]},
                # One Job for each attempt, so that retries follow the same rules as on a laptop.
                "spec": {"backoffLimit": 0, "template": template},
            },
        ]

    def _task_spec(self, launch: Launch, record: Record, image: str, template: Object) -> TaskSpec:
        spec, task = self._run.spec, launch.part.task
        mentioned = {values.RUN, values.SCHEDULED_TIME, *task.mentions, *values.mentions(task.when or "")}
        needs, pieces = self.needs_of(task)
        containers = sum(len(template["spec"][kind]) for kind in _RUNNER)
        return TaskSpec(
            format=task_spec.FORMAT,
            workflow=self._replay.workflow.name,
            uid=self._replay.origin.uid,
            task=structs.replace(
                task, matrix=dict.fromkeys(task.matrix, ()), pod=(*task.pod, *self._env_patches())
            ),
            record=record,
            launch=launch.number,
            values={name: value for name, value in self._replay.planner.values.items() if name in mentioned},
            image=image if task.image else DEFAULT_IMAGE,
            needs=needs,
            needs_files=[key for piece in pieces for key in piece["binaryData"]],
            store=spec.store,
            home=self.store_prefix,
            folder=Folder(**spec.folder.model_dump(by_alias=False)) if spec.folder else Folder(),
            use_cache=not spec.no_cache
            or (bool(spec.only) and {task.name, record.name}.isdisjoint(spec.only)),
            # The kubelet shares 12 KiB between a pod's containers.
            message_bytes=min(4096, 12 * 1024 // containers),
        )

    def needs_digest(self, task: Task) -> bool:
        """Whether the task's pod needs its image's digest for the cache key."""
        return self._run.spec.store is not None and task.cache and task.inputs is not None

    def _env_patches(self) -> list[Object]:
        """A variable can change a result, so these count in the task's key as its `pod` does."""
        patches = (patch.model_dump(exclude_none=True) for patch in self._run.spec.patches)
        return [patch for patch in patches if re.search(r'["/]env["/]', json.dumps(patch))]

    def _template(self, task: Task, image: str, config_maps: list[str]) -> Object:
        sources: dict[str, Object] = {
            task_spec.RUNTIME: {"emptyDir": {}},
            task_spec.PART: {
                "projected": {"sources": [{"configMap": {"name": name}} for name in config_maps]}
            },
            task_spec.WORK: {"emptyDir": {}},
        }
        if self.needs_digest(task):
            field = {"fieldPath": f"metadata.annotations['{names.IMAGE}']"}
            sources[task_spec.IMAGE] = {
                "downwardAPI": {"items": [{"path": task_spec.IMAGE_FILE, "fieldRef": field}]}
            }
        volumes: list[Object] = [{"name": f"trimtab-{name}", **source} for name, source in sources.items()]
        mounts: list[Object] = [{"name": f"trimtab-{n}", "mountPath": f"{BASE}/{n}"} for n in sources]
        # The runner imports modules after the task has started, so the task must not be able to edit them.
        mounts[0]["readOnly"] = True
        # Only the init container mounts the Secret. The runner erases the copy before the task starts.
        volumes += [
            {
                "name": _SECRET_MOUNT["name"],
                "secret": {"secretName": task_spec.STORE_SECRET, "optional": True},
            },
            {"name": _KEYS_MOUNT["name"], "emptyDir": {"medium": "Memory"}},
        ]
        mounts.append(_KEYS_MOUNT)
        claims = {volume.claim: f"trimtab-claim-{n}" for n, volume in enumerate(task.volumes.values())}
        volumes += [{"name": name, "persistentVolumeClaim": {"claimName": c}} for c, name in claims.items()]
        mounts += [
            {"name": claims[volume.claim], "mountPath": f"{BASE}/{task_spec.VOLUMES}/{number}"}
            for number, volume in enumerate(task.volumes.values())
        ]
        # The default of 64 MB is too small for data loaders.
        volumes.append({"name": "trimtab-shm", "emptyDir": {"medium": "Memory"}})
        mounts.append({"name": "trimtab-shm", "mountPath": "/dev/shm"})
        limits = {name: task.resources[key] for key, name in _LIMITS.items() if key in task.resources}
        main = {
            "name": MAIN,
            "image": image,
            "command": start("trimtab.workflow.pod"),
            "args": [BASE, "/dev/termination-log"],
            "env": [_from_secret(name, source) for name, source in task.secrets.items()],
            "resources": {
                "requests": limits | ({"cpu": task.resources["cpu"]} if "cpu" in task.resources else {}),
                "limits": limits,
            },
            "securityContext": _UNPRIVILEGED,
            "volumeMounts": mounts,
        }
        spec = {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": math.ceil(task.grace) + UPLOAD_SECONDS,
            "nodeSelector": task.node,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [copier(self._runner_image, _SECRET_MOUNT, _KEYS_MOUNT)],
            "containers": [main],
            "volumes": volumes,
        }
        return {"metadata": {}, "spec": spec}


def _require_runner(pod: Object) -> None:
    """With no `main`, a pod would end and leave its task waiting for ever."""
    for kind, name in _RUNNER.items():
        items = pod.get(kind)
        if not (
            isinstance(items, list) and any(isinstance(c, dict) and c.get("name") == name for c in items)
        ):
            raise BadValue(f'its "pod" removes the container {name} from spec.{kind}')


def start(module: str) -> list[str]:
    """The command that runs one of our modules in any image."""
    return [f"{RUNTIME}/bin/bash", "-p", f"{RUNTIME}/start", module]


def copier(runner_image: str, *key_mounts: Object) -> Object:
    """The init container that brings the runtime, and copies the store's keys from one mount to another."""
    return {
        "name": RUNTIME_VOLUME,
        "image": runner_image,
        "command": ["/opt/trimtab/copy", RUNTIME, *(mount["mountPath"] for mount in key_mounts)],
        # A ResourceQuota rejects a container that sets no resources.
        "resources": {
            "requests": {"cpu": "10m", "memory": "32Mi"},
            "limits": {"cpu": "1", "memory": "128Mi"},
        },
        "securityContext": _UNPRIVILEGED | {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": RUNTIME_VOLUME, "mountPath": RUNTIME}, *key_mounts],
    }


def _from_secret(variable: str, source: str) -> Object:
    name, _, key = source.partition("/")
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}
