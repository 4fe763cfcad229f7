"""Merges what each team wants scraped and evaluated into one Prometheus configuration."""

import functools
import hashlib
import re
import subprocess
import tempfile
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from trimtab import Condition, Context, Desired, Effect, Event, Model, Operator, PermanentError, Resource

GROUP = "examples.trimtab.dev"
TOKENS = ("v1/Secret", f"scrape.{GROUP}/token")  # Only Secrets with this label are cached, or can be read.
ROOM = 900_000  # Bytes for the teams, of the 1 MiB that a ConfigMap holds.
TIMEOUT = 30  # Seconds.
PATH = r"^/[!-~]{0,200}$"
META = "__meta_kubernetes_pod_"

Object = dict[str, Any]
Duration = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,3}[smh]$")]


class Relabel(Model):
    """A step of Prometheus' relabelling. It cannot set `__address__` and the like, and so leave its pods."""

    action: Literal["replace", "keep", "drop", "labeldrop"] = "replace"
    source_labels: list[str] | None = None
    regex: str | None = None
    target_label: str | None = Field(default=None, pattern=r"^([a-zA-Z][a-zA-Z0-9_]*|__name__)$")
    replacement: str | None = None


class PrometheusRule(Model):
    record: str | None = None
    alert: str | None = None
    expr: str = Field(max_length=4096)
    for_: Duration | None = Field(default=None, alias="for")
    labels: dict[str, str] = Field(default={})
    annotations: dict[str, str] | None = None


class ScrapeSpec(Model):
    selector: dict[str, str] = Field(min_length=1)
    """The labels of the pods to scrape, in this namespace."""
    port: int = Field(ge=1, le=65535)
    path: str = Field(default="/metrics", pattern=PATH)
    interval: Duration = "30s"
    """How often to scrape, and to evaluate the rules."""
    token_secret: str | None = None
    """A Secret in this namespace with the label scrape.examples.trimtab.dev/token and a bearer "token"."""
    relabel: list[Relabel] = Field(default=[], max_length=50)
    """Applied to each target."""
    metric_relabel: list[Relabel] = Field(default=[], max_length=50)
    """Applied to each sample."""
    rules: list[PrometheusRule] = Field(default=[], max_length=100)


class ScrapeStatus(Model):
    accepted: ScrapeSpec | None = None
    """The last spec that could be used. It stays in use while the current one cannot."""


class Scrape(Resource[ScrapeSpec, ScrapeStatus], group=GROUP, version="v1"):
    """A team's targets and rules."""


class MonitorSpec(Model):
    url: str = Field(pattern=r"^https?://")
    """Where the Prometheus is. It must run with --web.enable-lifecycle."""
    config_namespace: str
    """Where the ConfigMap and the Secret that it mounts go. No team should have access there."""
    namespaces: set[str] = Field(min_length=1)
    """The teams. Each gets an equal share of the configuration's size."""
    settings: dict[Literal["global", "alerting", "remote_write"], Any] = Field(default={})
    """These sections of prometheus.yml, as Prometheus spells them."""
    kubeconfig: str | None = None
    """For a Prometheus outside the cluster: the path of the file with which it watches pods."""


class Monitor(Resource[MonitorSpec, Model], group=GROUP, version="v1", scope="Cluster"):
    """The configuration of one Prometheus."""


@dataclass
class Share:
    """One namespace's part of the configuration."""

    room: int
    jobs: list[Object] = field(default_factory=list)
    groups: list[Object] = field(default_factory=list)
    tokens: dict[str, str] = field(default_factory=dict)
    refused: dict[str, PermanentError] = field(default_factory=dict)  # By the name of the Scrape.

    def add(self, job: Object, groups: list[Object], token: str | None) -> None:
        """Adds all of it, or raises. So the merged configuration always fits, and always loads."""
        tokens = {f"{digest(job['job_name'])}.token": token} if token else {}
        for file in tokens:
            job["authorization"] = {"credentials_file": file}
        size = len(as_yaml({"scrape_configs": [job], "groups": groups})) + len(str(tokens))
        if size > self.room:
            raise PermanentError(f"It takes {size} bytes, and {self.room} are left.", reason="TooLarge")
        # Without the choice of pods, which changes often, the verdict is nearly always in the cache.
        steady = {key: value for key, value in job.items() if key != "kubernetes_sd_configs"}
        check("config", {"scrape_configs": [steady | {"relabel_configs": job["relabel_configs"][1:]}]})
        if groups:
            check("rules", {"groups": groups})
        self.room -= size
        self.jobs.append(job)
        self.groups += groups
        self.tokens |= tokens


operator = Operator("scrape")


@operator.reconciler(Monitor, owns=["v1/ConfigMap", "v1/Secret"], reads=[Scrape, "v1/Pod", TOKENS])
def configure(monitor: Monitor, context: Context) -> Desired:
    spec = monitor.spec
    check("config", spec.settings)
    shares = {namespace: share_of(namespace, monitor, context) for namespace in sorted(spec.namespaces)}
    jobs = [job for share in shares.values() for job in share.jobs]
    groups = [group for share in shares.values() for group in share.groups]
    tokens = {name: token for share in shares.values() for name, token in share.tokens.items()}

    # An empty job names this revision, so Prometheus itself can say which one it has. Tokens need no reload.
    revision = f"_revision_{digest(as_yaml([spec.settings, jobs, groups]))}"
    config = spec.settings | {"rule_files": ["rules.yml"], "scrape_configs": [{"job_name": revision}, *jobs]}
    files = {"prometheus.yml": as_yaml(config), "rules.yml": as_yaml({"groups": groups})}
    metadata = {"name": monitor.name, "namespace": spec.config_namespace}
    children = [
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": tokens},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": files},
    ]
    events = [
        Event("LeftOut", f"{namespace}/{name}: {error.reason}", warning=True)
        for namespace, share in shares.items()
        for name, error in share.refused.items()
    ]
    if has_loaded(spec.url, revision):
        return Desired(children=children, events=events)
    # The kubelet takes up to a minute to update a mounted file. Until then a reload finds the old one.
    return Desired(
        children=children,
        events=events,
        effects=[Effect(f"reload {spec.url}", lambda: request("POST", spec.url, "/-/reload"))],
        conditions=[Condition("Ready", False, "Loading", "Prometheus has an older configuration.")],
        wake=timedelta(seconds=3),
    )


@operator.reconciler(Scrape, reads=[Monitor, Scrape, "v1/Pod", TOKENS])
def report(scrape: Scrape, context: Context) -> Desired:
    """Reaches the same verdict as `configure`, and tells the team."""
    monitors = [monitor for monitor in context.list(Monitor) if scrape.namespace in monitor.spec.namespaces]
    if not monitors:
        raise PermanentError("No Monitor lists this namespace.", reason="NotMonitored")
    for monitor in monitors:
        if error := share_of(scrape.namespace, monitor, context).refused.get(scrape.name):
            raise error
    ready = Condition("Ready", True, "Accepted", f"Targets: {len(pods_of(scrape, context))}.")
    return Desired(status=ScrapeStatus(accepted=scrape.spec), conditions=[ready])


@operator.reconciler("v1/Pod", annotation="prometheus.io/scrape")
def check_annotations(pod: Object, context: Context) -> Desired:
    if not asks_for_scraping(pod) or has_endpoint(pod):
        return Desired()
    advice = "prometheus.io/port must be a port number, and prometheus.io/path, if given, start with a slash."
    return Desired(events=[Event("NotScraped", advice, warning=True)])


def share_of(namespace: str, monitor: Monitor, context: Context) -> Share:
    share = Share(room=ROOM // len(monitor.spec.namespaces))
    # Oldest first, so that a new Scrape cannot push out one that works.
    for scrape in sorted(context.list(Scrape, namespace), key=lambda scrape: scrape.created or context.now):
        for spec in filter(None, [scrape.spec, scrape.status and scrape.status.accepted]):
            version = scrape.model_copy(update={"spec": spec})
            try:
                share.add(
                    job_for(version, monitor, context), groups_for(version), token_for(version, context)
                )
                break
            except PermanentError as error:
                share.refused.setdefault(scrape.name, error)
    pods = [pod for pod in context.list("v1/Pod", namespace) if is_reachable(pod) and asks_for_scraping(pod)]
    if pods := list(filter(has_endpoint, pods)):
        try:
            job = new_job(namespace, namespace, monitor, pods)
            job["relabel_configs"] += [
                *address_steps("$2", f"{META}annotation_prometheus_io_port"),
                step("__metrics_path__", "$1", "(.+)", f"{META}annotation_prometheus_io_path"),
            ]
            share.add(job, groups=[], token=None)
        except PermanentError as error:
            share.refused["annotated pods"] = error
    return share


def job_for(scrape: Scrape, monitor: Monitor, context: Context) -> Object:
    spec, name = scrape.spec, f"{scrape.namespace}/{scrape.name}"
    # These come last, so that no team can pass off its series as another's.
    pins = [
        Relabel(target_label="namespace", replacement=scrape.namespace),
        Relabel(target_label="job", replacement=name),
    ]
    job = new_job(name, scrape.namespace, monitor, pods_of(scrape, context))
    job |= {"scrape_interval": spec.interval, "metrics_path": spec.path}
    job["relabel_configs"] += address_steps(str(spec.port))
    for key, steps in (("relabel_configs", spec.relabel), ("metric_relabel_configs", spec.metric_relabel)):
        theirs = [each.model_dump(by_alias=False, exclude_none=True) for each in (*steps, *pins)]
        job[key] = job.get(key, []) + theirs
    return job


def groups_for(scrape: Scrape) -> list[Object]:
    rules = [rule.model_dump(exclude_none=True) for rule in scrape.spec.rules]
    for rule in rules:
        rule["labels"]["namespace"] = scrape.namespace
    group = {"name": f"{scrape.namespace}/{scrape.name}", "interval": scrape.spec.interval, "limit": 10_000}
    return [group | {"rules": rules}] if rules else []


def token_for(scrape: Scrape, context: Context) -> str | None:
    if not (name := scrape.spec.token_secret):
        return None
    secret = context.get("v1/Secret", name, scrape.namespace) or {}
    if token := secret.get("data", {}).get("token"):
        return str(token)
    raise PermanentError(
        f'No Secret "{name}" here has the label {TOKENS[1]} and a "token".', reason="NoToken"
    )


def new_job(name: str, namespace: str, monitor: Monitor, pods: list[Object]) -> Object:
    """We choose the pods, and Prometheus watches their addresses, since a file reaches it a minute late."""
    discovery: Object = {"role": "pod", "namespaces": {"names": [namespace]}}
    if monitor.spec.kubeconfig:
        discovery["kubeconfig_file"] = monitor.spec.kubeconfig
    chosen = "|".join(sorted(pod["metadata"]["uid"] for pod in pods))
    steps = [
        {"action": "keep", "source_labels": [f"{META}uid", f"{META}phase"], "regex": f"({chosen});Running"},
        step("namespace", namespace, ".*"),
        step("pod", "$1", "(.*)", f"{META}name"),
    ]
    # A pod may neither send Prometheus elsewhere nor flood it.
    limits = {"follow_redirects": False, "sample_limit": 50_000, "body_size_limit": "20MB"}
    return {"job_name": name, "kubernetes_sd_configs": [discovery], "relabel_configs": steps, **limits}


def address_steps(port: str, *sources: str) -> list[Object]:
    """The second is for IPv6."""
    forms = {"$1": "([^;:]+);?(.*)", "[$1]": "([^;]*:[^;]*);?(.*)"}
    return [step("__address__", f"{host}:{port}", ip, f"{META}ip", *sources) for host, ip in forms.items()]


def step(label: str, value: str, regex: str, *sources: str) -> Object:
    return {"target_label": label, "replacement": value, "regex": regex, "source_labels": list(sources)}


def pods_of(scrape: Scrape, context: Context) -> list[Object]:
    return list(filter(is_reachable, context.list("v1/Pod", scrape.namespace, labels=scrape.spec.selector)))


def is_reachable(pod: Object) -> bool:
    """At an address of its own: not the node's, nor one that is about to pass to another pod."""
    status, shared = pod["status"], pod["spec"].get("hostNetwork") or "deletionTimestamp" in pod["metadata"]
    return status.get("phase") == "Running" and "podIP" in status and not shared


def asks_for_scraping(pod: Object) -> bool:
    """A template that is given a boolean may well write "True"."""
    return bool(pod["metadata"].get("annotations", {}).get("prometheus.io/scrape", "").lower() == "true")


def has_endpoint(pod: Object) -> bool:
    annotations = pod["metadata"]["annotations"]
    port, path = annotations.get("prometheus.io/port", ""), annotations.get("prometheus.io/path", "/metrics")
    return bool(re.fullmatch("[1-9][0-9]{0,4}", port) and int(port) <= 65535 and re.fullmatch(PATH, path))


def check(what: Literal["config", "rules"], content: object) -> None:
    if complaint := ask_promtool(what, as_yaml(content)):
        raise PermanentError(f"promtool refuses the {what}: {complaint}", reason="InvalidSpec")


@functools.lru_cache(maxsize=4096)
def ask_promtool(what: str, text: str) -> str:
    """Its complaint, or "". Only Prometheus' own parser knows what Prometheus will load."""
    options = ["--syntax-only"] if what == "config" else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "generated").write_text(text)
        command = ["promtool", "check", what, "--lint=none", *options, "generated"]
        result = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=TIMEOUT)
    if result.returncode < 0:  # It was killed, which says nothing about the text.
        result.check_returncode()
    if result.returncode == 0:
        return ""
    # Places in the generated file would mean nothing to a team.
    noise = r"FAILED:|(parsing YAML file )?generated:( \d+:\d+:)?"
    return " ".join(re.sub(noise, "", result.stderr).split()) or "it gave no reason"


def has_loaded(url: str, revision: str) -> bool:
    try:
        return revision.encode() in request("GET", url, "/api/v1/status/config")
    except OSError:  # It may be waiting for its first configuration.
        return False


def request(method: str, url: str, path: str) -> bytes:
    message = urllib.request.Request(url.rstrip("/") + path, method=method)
    try:
        with urllib.request.urlopen(message, timeout=TIMEOUT) as answer:
            return bytes(answer.read())
    except urllib.error.HTTPError as error:  # The body says why.
        with error:
            why = error.read(500).decode(errors="replace").strip()
        raise ConnectionError(f"Prometheus said {error.code}: {why}") from None
    except urllib.error.URLError as error:
        raise ConnectionError(f"Prometheus does not answer: {error.reason}") from None


def as_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=yaml.CSafeDumper)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
