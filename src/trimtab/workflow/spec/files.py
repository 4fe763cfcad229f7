"""Checks inputs and outputs across tasks, and orders the tasks by the files that they share."""

import functools
import posixpath
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from trimtab.workflow.spec import graph, matrix, paths
from trimtab.workflow.spec.diagnostics import Diagnostics, quote
from trimtab.workflow.spec.model import File
from trimtab.workflow.spec.output_index import Match, OutputIndex
from trimtab.workflow.spec.paths import Location
from trimtab.workflow.spec.tasks import UNKNOWN, Declared, Draft
from trimtab.workflow.spec.values import BadValue, mentions
from trimtab.yaml_nodes import Position, Scalar


class Source(Struct):
    """An input that no task makes, so the folder must hold it."""

    task: str
    location: Location
    place: Position


class Files:
    def __init__(self, drafts: dict[str, Draft], params: Mapping[str, str], problems: Diagnostics) -> None:
        self.drafts, self._params, self._problems = drafts, params, problems
        self._index = OutputIndex()
        self._claims = paths.Claims()
        self._urls: dict[str, str] = {}
        # Tasks with an output such as "$name", which could be anything.
        self._shapeless: set[str] = set()
        self._guesses: list[tuple[Draft, Declared, str]] = []
        self._publishers: dict[str, str] = {}
        # A URL, to the tasks that publish something below it.
        self._below: dict[str, dict[str, None]] = {}
        # A task and a publisher, to the URL that ties them.
        self._url_links: dict[tuple[str, str], Scalar] = {}
        self.writers: dict[str, str] = {}
        self.outputs: dict[str, Position] = {}
        self.sources: list[Source] = []

    def link(self) -> None:
        for draft in self.drafts.values():
            for declared in draft.outputs:
                self._add_output(draft, declared)
        for draft in self.drafts.values():
            for declared in draft.inputs:
                if declared.url:
                    self._add_download(draft, declared)
        for draft in self.drafts.values():
            for declared in draft.inputs:
                if not declared.url:
                    self._link_input(draft, declared)
        for (name, maker), text in self._url_links.items():
            draft = self.drafts[name]
            # A task that fetches what a later one publishes means the last run's.
            if self._may_follow(draft, maker):
                draft.edges.setdefault(maker, (text.place, f"fetches {quote(text.text)} from"))
                draft.reads.add(maker)
        order = {name: position for position, name in enumerate(self.drafts)}
        # Of two guesses that exclude each other, the one that follows the file's order wins.
        for draft, declared, maker in sorted(
            self._guesses, key=lambda g: order[g[2]] > order[g[0].task.name]
        ):
            too_late = self.drafts[maker].task.final and not draft.task.final
            if not too_late and self._may_follow(draft, maker):
                self._add_maker(draft, declared, maker)
        for draft in self.drafts.values():
            if draft.task.inputs:
                draft.task.inputs = tuple(declared.file for declared in draft.inputs)

    def _may_follow(self, draft: Draft, maker: str) -> bool:
        """Whether that would close no cycle."""
        if maker in draft.edges:
            return True
        earlier = graph.upstream(self.drafts, maker, until=draft.task.name)
        self._problems.count_comparisons(draft.place, len(earlier))
        return draft.task.name not in earlier

    def _locations(
        self, draft: Draft, declared: Declared, locate: Callable[[File, Mapping[str, str]], Location]
    ) -> Iterator[tuple[dict[str, str], Location]]:
        """Every form of the path that is known now, with the matrix values that give it."""
        file = declared.file
        named = mentions(f"{file.path} {file.url}")
        # An empty axis counts as unknown, so that its task still stands between a glob and an earlier sweep.
        axes = {n: v for n, v in draft.task.matrix.items() if v and not isinstance(v, str) and n in named}
        fixed = {name: self._params.get(name, UNKNOWN) for name in named}
        try:
            for combination in matrix.combinations(axes):
                location = locate(file, fixed | combination)
                text = location.path + (location.url or "")
                self._problems.count(declared.path.place, 1 + text.count("/") // 2, len(text))
                yield combination, location
        except BadValue as error:
            self._report(declared, error)

    def _report(self, declared: Declared, error: BadValue) -> None:
        self._problems.error(declared.path.place, f"{error}.".replace("\\x00", "…"))

    def _add_output(self, draft: Draft, declared: Declared) -> None:
        task, text, place = draft.task, declared.path.text, declared.path.place
        if "*" in text or "?" in text:
            self._problems.error(place, f"output {quote(text)} is a glob. Name each file, or their folder.")
            return
        varying = [name for name, axis in task.matrix.items() if isinstance(axis, str) or len(axis) > 1]
        for what in filter(None, (declared.path, declared.url)):
            if unused := [name for name in varying if name not in mentions(what.text)]:
                message = f"every instance of {quote(task.name)} would write {quote(what.text)}."
                self._problems.error(what.place, f"{message} Put ${unused[0]} in it.")
                return
        for combination, location in self._locations(draft, declared, paths.locate_output):
            if volume := paths.holder(location.path, task.volumes):
                self._problems.error(
                    place, f"this output is in volume {quote(volume)}, which is never copied. Remove it."
                )
            if _is_shapeless(location):
                self._shapeless.add(task.name)
                continue
            self._index.add(location.path, task.name)
            self.writers[location.path] = task.name
            if url := location.url:
                url += posixpath.basename(location.path) * url.endswith("/")
                self._publishers[url] = task.name
                for folder in paths.lineage(url.rpartition("/")[0]):
                    self._below.setdefault(folder, {})[task.name] = None
            if UNKNOWN not in location.path:
                self.outputs[location.path] = place
                if not self._claim(
                    declared, location.path, f"task {quote(matrix.instance_name(task.name, combination))}"
                ):
                    return

    def _add_download(self, draft: Draft, declared: Declared) -> None:
        assert declared.url
        if unused := (set(mentions(declared.url.text)) & draft.task.matrix.keys()) - set(
            mentions(declared.path.text)
        ):
            self._problems.error(
                declared.path.place,
                f"each instance fetches another URL to this path. Put ${min(unused)} in it.",
            )
            return
        for _, location in self._locations(draft, declared, paths.locate_input):
            if UNKNOWN not in location.path:
                self._claim(declared, location.path, f"the download of {quote(location.url or '')}")
            self._follow_publishers(draft, declared.url, (location.url or "").rstrip("/"))
        if not set(mentions(declared.url.text)) - self._params.keys():
            self._urls[declared.path.text] = declared.url.text

    def _follow_publishers(self, draft: Draft, text: Scalar, url: str) -> None:
        exact = paths.holder(url, self._publishers)
        for maker in [self._publishers[exact]] if exact else self._below.get(url, ()):
            self._problems.count(text.place, 1)
            if not self.drafts[maker].task.final:
                self._url_links.setdefault((draft.task.name, maker), text)

    def _claim(self, declared: Declared, path: str, owner: str) -> bool:
        try:
            self._claims.add(path, owner)
        except BadValue as error:
            self._report(declared, error)
            return False
        return True

    def _link_input(self, draft: Draft, declared: Declared) -> None:
        task = draft.task
        if url := self._urls.get(declared.path.text):
            # Another task fetches this path. On a cluster they share no folder, so each fetches it.
            declared.url = Scalar(declared.path.place, url)
            task.mentions += tuple(mentions(url))
            return
        tally = functools.partial(self._problems.count_comparisons, declared.path.place)
        for _, location in self._locations(draft, declared, paths.locate_input):
            if paths.holder(location.path, task.volumes):
                continue
            if _is_shapeless(location):
                tally(len(draft.edges))
                matches = {Match(name, True, False) for name in draft.edges if self.drafts[name].outputs}
            else:
                tally(len(self._shapeless))
                matches = self._index.matches(location, tally)
                matches |= {Match(name, True, False) for name in self._shapeless if name in draft.edges}
            self._problems.count(declared.path.place, len(matches))
            for match in sorted(matches):
                if match.task != task.name and match.certain:
                    self._add_maker(draft, declared, match.task)
                elif match.task != task.name:
                    self._guesses.append((draft, declared, match.task))
                elif match.certain and match.encloses and not location.glob:
                    message = (
                        f"{quote(location.path)} is both an input and an output of task {quote(task.name)}."
                    )
                    self._problems.error(declared.path.place, f"{message} Write the output to a new path.")
            if not matches and UNKNOWN not in location.path:
                self.sources.append(Source(task.name, location, declared.path.place))

    def _add_maker(self, draft: Draft, declared: Declared, maker: str) -> None:
        path = declared.path
        draft.edges.setdefault(maker, (path.place, f"reads {quote(path.text)} from"))
        draft.reads.add(maker)
        declared.made_by[maker] = None


def _is_shapeless(location: Location) -> bool:
    return not location.path.strip(f"{UNKNOWN}/")
