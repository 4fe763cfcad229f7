"""The two resources. The API server refuses what these classes do not allow, so a typo reaches no server."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from trimtab import Immutable, Model, Patch, Resource, Rule

GROUP = "examples.trimtab.dev"
NEED_A_RESTART = {"databases", "io_threads"}


class Settings(Model):
    """Valkey's settings, under their own names. To offer another, add a field."""

    maxmemory: int = Field(default=0, ge=0)
    """In bytes. 0 is no limit."""
    maxmemory_policy: Literal["noeviction", "allkeys-lru", "allkeys-lfu", "volatile-lru"] = "noeviction"
    appendfsync: Literal["always", "everysec", "no"] = "everysec"
    min_replicas_to_write: int = Field(default=0, ge=0, le=8)
    databases: int = Field(default=16, ge=1, le=1024)
    """A change restarts the pods."""
    io_threads: int = Field(default=1, ge=1, le=128)
    """A change restarts the pods."""

    def live(self) -> dict[str, str]:
        """Those that a running server can take."""
        return self._as_text(exclude=NEED_A_RESTART)

    def at_start(self) -> dict[str, str]:
        return self._as_text(include=NEED_A_RESTART)

    def _as_text(self, **which: Any) -> dict[str, str]:
        values = self.model_dump(by_alias=False, **which)
        return {name.replace("_", "-"): str(value) for name, value in values.items()}


class Bucket(Model):
    secret: str
    """A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and optionally AWS_ENDPOINT_URL."""
    image: str = "rclone/rclone:1.73"


class Backup(Bucket):
    to: str = Field(pattern=r"^s3://[^/]+")
    """A folder, as `s3://bucket/folder`. Each backup is a file in it, named by its time."""
    schedule: str
    """In cron's format, in UTC."""


class Restore(Bucket):
    file: str = Field(pattern=r"^s3://[^/]+/.+\.rdb$")
    """One backup, as `s3://bucket/folder/20260101T030000Z.rdb`."""


class ValkeySpec(
    Model,
    rules=[
        Rule("!has(self.restore) || has(oldSelf.restore)", "only a new Valkey can be restored"),
        Rule("self.settings.minReplicasToWrite < self.replicas", "minReplicasToWrite must be below replicas"),
    ],
):
    image: str = "valkey/valkey:9.0"
    replicas: int = Field(default=2, ge=1, le=9)
    """How many servers there are, the primary included."""
    storage: Annotated[str, Immutable()] = Field(default="1Gi", pattern=r"^[1-9][0-9]*[MGT]i?$")
    """The size of each server's volume."""
    settings: Settings = Settings()
    backup: Backup | None = None
    restore: Restore | None = None
    patches: list[Patch] = Field(default=[])
    """For resources, affinity and the like. A change to the pods rolls them."""


class ValkeyStatus(Model):
    primary: str | None = None
    replicas: int = 0
    """How many servers hold the data and serve it."""
    last_backup: datetime | None = None


class Valkey(
    Resource[ValkeySpec, ValkeyStatus],
    group=GROUP,
    version="v1",
    columns={"Primary": "status.primary", "Serving": "status.replicas", "Backup": "status.lastBackup"},
    scale=("spec.replicas", "status.replicas"),
):
    """A Valkey primary and its replicas."""


class UserSpec(Model):
    valkey: Annotated[str, Immutable()]
    """The name of a Valkey in this namespace."""
    access: Literal["read", "write"] = "read"
    keys: str = Field(default="*", pattern=r"^[!-~]+$")
    """The keys that it may use, as a pattern such as `cart:*`."""


class User(Resource[UserSpec, Model], group=GROUP, version="v1", columns={"Valkey": "spec.valkey"}):
    """An account on every server of a Valkey. Its password is in the Secret NAME-login."""
