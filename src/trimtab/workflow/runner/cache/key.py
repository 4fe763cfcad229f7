"""Works out the part of a cache key that is known before the task starts, from named parts."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping

from trimtab.workflow.core.task_attempt import Part
from trimtab.workflow.runner.cache import inputs
from trimtab.workflow.runner.cache.dependencies import CODE_SUFFIXES
from trimtab.workflow.runner.cache.inputs import Unread
from trimtab.workflow.spec import paths, values
from trimtab.workflow.spec.messages import quote
from trimtab.workflow.spec.paths import Location
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.tree import Tree, TreeEntry

# An input with more files than this is one part of the key, not a part for each.
_NAMED_FILES = 100


class Key:
    def __init__(
        self,
        part: Part,
        platform: str,
        scanner: Scanner,
        unread: Unread,
        list_input: Callable[[Location], Tree] | None = None,
    ) -> None:
        self._part, self._unread = part, unread
        self._list_input = list_input or (lambda location: inputs.in_folder(scanner, location, unread))
        task = part.task
        self.uncached = why_uncached(part)
        self._files, self.declared = self._read_inputs(strict=True)
        # A task may resume from its checkpoint after a change of code, but not of values or data.
        self._data = {label: text for label, text in self._files.items() if not label.endswith(CODE_SUFFIXES)}
        self._checkpoint = [part.name, part.values, self._data, *([part.nodes] if task.nodes else [])]
        self.checkpoint = _digest(self._checkpoint)[:32]
        needs = task.needs if self.uncached else task.follows
        parts: dict[str, object] = {
            "its script": [task.scripts, task.renamed, [(s.kind, s.lines, s.variables) for s in task.steps]],
            "its list of outputs": sorted(output.path for output in part.outputs),
            "the platform": platform,
            **{f"pod patch {number}": patch for number, patch in enumerate(task.pod, 1)},
            **{f"secret {name}": source for name, source in task.secrets.items()},
            **{f"${name}": value for name, value in part.values.items()},
            **{f"env {name}": text for name, text in task.env.items()},
            **{f"volume {path}": volume.version for path, volume in task.volumes.items()},
            **{f"task {name}": part.needs[name].digest for name in needs if name in part.needs},
        }
        parts |= {"its Python environment": task.environment} if task.environment else {}
        parts |= {"its number of nodes": part.nodes} if task.nodes else {}
        if values.UPSTREAM in task.mentions:
            parts[f"${values.UPSTREAM}"] = hashlib.sha256(part.upstream).hexdigest()
        self._parts = {label: _digest(value) for label, value in parts.items()}
        whole = _encode([self._parts, self._files]).encode()
        self.fingerprint = self.digest = hashlib.sha256(b"key " + whole).hexdigest()
        # The key for a record's digests. It can be computed only from the workflow and its inputs.
        self.secret = hashlib.sha256(b"secret " + whole).digest()
        if values.ATTEMPT in task.mentions:
            self._parts[f"${values.ATTEMPT}"] = _digest(part.attempt)
            self.digest = _digest([self.fingerprint, part.attempt])

    @property
    def checkpoint_secret(self) -> bytes:
        return bytes.fromhex(_digest(["secret", self._checkpoint]))

    def checkpoint_with(self, files: Tree) -> str:
        """The name that the checkpoint would have if these files were inputs too."""
        name, given, _, *nodes = self._checkpoint
        more = {path: _content(entry) for path, entry in files.items()}
        return _digest([name, given, self._data | more, *nodes])[:32]

    def _read_inputs(self, strict: bool) -> tuple[dict[str, str], set[str]]:
        files: dict[str, str] = {}
        declared: set[str] = set()
        for location in self._part.inputs:
            if paths.holder(location.path, self._part.task.volumes):
                continue
            tree = self._list_input(location)
            if strict and not tree and location.path not in self._part.optional:
                verb = "matches nothing" if location.glob else "does not exist"
                raise BadValue(f"input {quote(location.path)} {verb}")
            declared.update(tree)
            contents = {
                path: _content(entry)
                for path, entry in tree.items()
                if entry.kind != "folder" or path not in self._unread.parents
            }
            files |= contents if len(contents) <= _NAMED_FILES else {f"{location.path}/": _digest(contents)}
        return files, declared

    def changed_since(self) -> list[str]:
        """The inputs that are no longer as they were when the key was made."""
        return _differences(self._files, self._read_inputs(strict=False)[0])

    def summary(self) -> dict[str, str]:
        """A short digest of each part of the key, to tell later which part changed."""
        files = {path: content[-12:] for path, content in self._files.items()}
        return files | {label: digest[:12] for label, digest in self._parts.items()}

    def differences(self, summary: Mapping[str, str]) -> list[str]:
        return _differences(summary, self.summary())


def why_uncached(part: Part) -> str | None:
    task = part.task
    if not task.cache:
        return '"cache" is false'
    if task.inputs is None:
        return 'it has neither "cache: true" nor "inputs"'
    if path := next((path for path, volume in task.volumes.items() if volume.version is None), None):
        return f'volume {path} has no "version"'
    if name := next((n for n in task.follows if n in part.needs and not part.needs[n].cached), None):
        return f"it needs {name}, which is not cached"
    return None


def listed(labels: Collection[str]) -> str:
    shown = [label if label.isprintable() else quote(label) for label in list(labels)[:3]]
    shown += [f"{len(labels) - 3} more"] if len(labels) > 3 else []
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return sorted(label for label in old.keys() | new.keys() if old.get(label) != new.get(label))


def _content(entry: TreeEntry) -> str:
    """Of a file's mode only the exec bit counts, since the rest differs between checkouts."""
    return f"{entry.kind} {entry.content}{'x' if entry.kind == 'file' and entry.mode & 0o100 else ''}"


_encode = json.JSONEncoder(sort_keys=True).encode


def _digest(value: object) -> str:
    return hashlib.sha256(_encode(value).encode()).hexdigest()
