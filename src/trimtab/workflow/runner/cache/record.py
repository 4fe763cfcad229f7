"""What one execution used, with a keyed digest of each value, and the check of whether that still holds."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from trimtab.workflow.runner.cache import facts
from trimtab.workflow.runner.cache.facts import MISSING, Fact
from trimtab.workflow.runner.cache.machine import installation_of
from trimtab.workflow.runner.cache.state import CannotTell, State

# Between the values of a fact that may have either.
EITHER = "\0|"
_FILE = f"{facts.FILE} "


class Change(NamedTuple):
    fact: Fact
    # None if only the task's pod can tell.
    now: str | None

    def describe(self) -> list[str]:
        return self.fact.describe(self.now or "")


class Reads(msgspec.Struct, omit_defaults=True):
    # By each fact's label.
    digests: dict[str, str]
    # Where the folder, the user's home and each program's installation were.
    root: str = ""
    home: str = ""
    installations: dict[str, str] = {}
    # Why the facts are those of the whole folder, the installed packages and the environment.
    unobserved: str = ""
    # The files that it left in the folder, outside its outputs.
    side_files: list[str] = []

    @classmethod
    def of(cls, values: Mapping[str, str], state: State, secret: bytes, unobserved: str | None) -> "Reads":
        """`secret` is not stored, so a reader of the store cannot try values against the digests."""
        digests = {
            label: " ".join(_seal(each, secret) for each in value.split(EITHER))
            if EITHER in value
            else _seal(value, secret)
            for label, value in sorted(values.items())
        }
        programs = (Fact.parse(label).subject for label in values if label.startswith(f"{facts.PROGRAM} "))
        installations = {name: prefix for name in programs if (prefix := _installation(name, state))}
        home = state.site.environment.get("HOME", "")
        return cls(digests, state.site.home, home, installations, unobserved or "")

    def encode(self) -> str:
        # The standard library's JSON, unlike msgspec, keeps names that are not UTF-8.
        fields = {name: value for name, value in msgspec.structs.asdict(self).items() if value}
        return json.dumps({"digests": {}} | fields, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str | bytes) -> "Reads | None":
        try:
            return msgspec.convert(json.loads(text), cls)
        except (ValueError, RecursionError, msgspec.ValidationError):
            return None

    def identity(self) -> str:
        return hashlib.sha256(
            " ".join(map("".join, self.digests.items())).encode(errors="backslashreplace")
        ).hexdigest()

    def changes(self, state: State, secret: bytes, known: dict[Fact, str] | None = None) -> Iterator[Change]:
        """`known` carries values from the check of one record to the next."""
        known = {} if known is None else known
        moves = None if state.is_remote else _Moves.between(self, state)
        for label, allowed in self.digests.items():
            # Nearly all of a large record takes this short way.
            if label.startswith(_FILE) and (moves is None or moves.leaves(label[len(_FILE) :])):
                try:
                    if _seal(state.content(label[len(_FILE) :]), secret) == allowed:
                        continue
                except (CannotTell, ValueError, LookupError):
                    pass
            fact = Fact.parse(label)
            try:
                needed, *others = moves.places(fact) if moves and fact.kind in facts.PATHS else (fact,)
                found = [
                    (place, known.get(place) or known.setdefault(place, state.value(place)))
                    for place in filter(None, (needed, *others))
                ]
            except CannotTell:
                yield Change(fact, None)
                continue
            except (ValueError, LookupError):
                # A damaged record holds a label that no task gave.
                yield Change(fact, MISSING)
                continue
            # Of the places that a path may mean, one that does not exist is not the one that is meant.
            meant = [(place, now) for place, now in found if place is needed or now != MISSING] or found[:1]
            yield from [Change(place, now) for place, now in meant if _seal(now, secret) not in allowed][:1]


class _Moves:
    """A record from another checkout or environment names paths that have counterparts here.

    Nothing shows whether the task reached "/a/lib" by that name or as "../lib", so both are checked.
    """

    def __init__(self, reads: Reads, state: State, installations: dict[str, str]) -> None:
        self._reads, self._root, self._installations = reads, state.site.home, installations
        self._home = state.site.environment.get("HOME", "")
        self._prefixes = tuple(installations)

    @classmethod
    def between(cls, reads: Reads, state: State) -> "_Moves | None":
        now = {old: _installation(name, state) or "/usr" for name, old in reads.installations.items()}
        moved = {old: new for old, new in now.items() if old != new}
        same = (reads.root, reads.home) == (state.site.home, state.site.environment.get("HOME", ""))
        return None if same and not moved else cls(reads, state, moved)

    def leaves(self, path: str) -> bool:
        """Whether the path can mean only itself."""
        return not path.startswith("/") and not f"{self._reads.root}/{path}".startswith(self._prefixes)

    def places(self, fact: Fact) -> tuple[Fact | None, ...]:
        """The fact that must hold, if any, and then those that must hold if their paths exist."""
        path, old = fact.subject, self._reads
        was = os.path.join(old.root, path)
        for prefix in sorted(self._installations, key=len, reverse=True):
            if f"{was}/".startswith(f"{prefix}/"):
                return fact._replace(subject=self._installations[prefix] + was[len(prefix) :]), fact
        if not path.startswith("/"):
            return (fact,)
        others = {os.path.normpath(os.path.join(self._root, os.path.relpath(path, old.root or "/")))}
        if old.home and self._home and path.startswith(f"{old.home}/"):
            others.add(self._home + path[len(old.home) :])
        return None, fact, *(fact._replace(subject=other) for other in others - {path})


def _installation(program: str, state: State) -> str | None:
    """Not the workflow's folder or one above it, as for a program in ~/bin."""
    prefix = installation_of(state.machine.which(program, state.search_path) or "")
    return None if f"{state.site.home}/".startswith(f"{prefix}/") else prefix


def _seal(value: str, secret: bytes) -> str:
    return hashlib.blake2s(value.encode(errors="surrogatepass"), key=secret, digest_size=12).hexdigest()
