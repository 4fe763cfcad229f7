"""Remembers what each parent's last reconcile read, so that a change to it wakes that parent."""

from collections.abc import Hashable

from trimtab.operator.cache.store import CachedObject, Key

ALL_NAMESPACES = "*"


class Dependencies:
    def __init__(self) -> None:
        self._readers: dict[Hashable, set[Key]] = {}
        self._read: dict[Key, set[Hashable]] = {}
        self._listed_kinds: set[str] = set()

    def note_object(self, reader: Key, kind: str, key: Key) -> None:
        self._note(reader, (kind, key))

    def note_list(self, reader: Key, kind: str, namespace: str, label: tuple[str, str] | None) -> None:
        self._listed_kinds.add(kind)
        self._note(reader, (kind, namespace, label))

    def note_children(self, reader: Key, parent: str) -> None:
        self._note(reader, parent)

    def forget(self, reader: Key) -> None:
        for subject in self._read.pop(reader, ()):
            readers = self._readers[subject]
            readers.remove(reader)
            if not readers:
                del self._readers[subject]

    def readers_of(self, entry: CachedObject) -> list[Key]:
        if not self._readers:
            return []
        subjects: list[Hashable] = [(entry.kind, entry.key), entry.parent]
        if entry.kind in self._listed_kinds:
            labels = [None, *entry.metadata().labels.items()]
            subjects += [
                (entry.kind, where, label) for where in (entry.key[0], ALL_NAMESPACES) for label in labels
            ]
        return [reader for subject in subjects for reader in self._readers.get(subject, ())]

    def _note(self, reader: Key, subject: Hashable) -> None:
        self._readers.setdefault(subject, set()).add(reader)
        self._read.setdefault(reader, set()).add(subject)
