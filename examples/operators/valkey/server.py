"""One pod's Valkey server: what it says about itself, and the commands that change it."""

import time
from typing import Any

import valkey

PORT = 6379
TIMEOUT = 10  # Seconds, for a command or a handover.
IMPLIED = {"sanitize-payload", "resetchannels", "alldbs"}  # Valkey lists these rules for every new account.


class Server:
    """Making one only reads, so a reconcile may do it. The methods that write are for effects."""

    def __init__(self, pod: dict[str, Any], password: str) -> None:
        self.pod, self._password = pod, password
        self.name: str = pod["metadata"]["name"]
        self.address: str = pod["status"].get("podIP", "")
        self.leaving = "deletionTimestamp" in pod["metadata"]
        conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
        self.ready = conditions.get("Ready") == "True" and not self.leaving
        self.info: dict[str, Any] = {}
        self.settings: dict[str, str] = {}
        self.users: dict[str, set[str]] = {}
        if self.address:
            self._look()

    def _look(self) -> None:
        try:
            with self._connect() as client:
                info, self.settings, accounts = client.info(), client.config_get(), client.acl_list()
        except valkey.ValkeyError as error:
            # While Kubernetes sends it clients, the fault may be ours, and a failover would lose writes.
            if self.ready:
                raise ConnectionError(f"{self.name} is ready, but gives no answer: {error}") from None
        else:
            self.info = {} if info["loading"] else info
            self.users = {name: set(rules) - IMPLIED for _, name, *rules in map(str.split, accounts)}

    @property
    def up(self) -> bool:
        return bool(self.info)

    @property
    def is_primary(self) -> bool:
        return self.info.get("role") == "master"

    @property
    def handing_over(self) -> bool:
        return self.up and self.info["master_failover_state"] != "no-failover"

    @property
    def has_history(self) -> bool:
        """Whether it has led or followed since it started. Until then its data may be of any age."""
        return self.up and self.info.get("master_link_down_since_seconds") != -1

    @property
    def offset(self) -> int:
        """How much of the stream of writes it has."""
        return int(self.info["master_repl_offset"])

    @property
    def serving(self) -> bool:
        return self.ready and (self.is_primary or self.info.get("master_link_status") == "up")

    def follows(self, primary: "Server") -> bool:
        return (self.info.get("master_host"), self.info.get("master_port")) == (primary.address, PORT)

    def run(self, *command: str | int) -> Any:
        with self._connect() as client:
            return client.execute_command(*command)

    def follow(self, primary: "Server") -> None:
        self.run("REPLICAOF", primary.address, PORT)
        if self.is_primary:  # It was cut off and replaced. Its clients must look for the new one.
            self.run("CLIENT", "KILL", "TYPE", "normal")

    def hand_over(self, heir: "Server") -> None:
        """Valkey holds writes back until the heir has them all, and then the two swap roles."""
        self.run("FAILOVER", "TO", heir.address, PORT)
        deadline = time.monotonic() + TIMEOUT
        while self.run("INFO")["master_failover_state"] != "no-failover" and time.monotonic() < deadline:
            time.sleep(0.05)

    def _connect(self) -> valkey.Valkey:
        return valkey.Valkey(
            self.address, PORT, password=self._password, socket_timeout=TIMEOUT, decode_responses=True
        )
