"""`Project`, the public way to run a workflow from Python."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trimtab.errors import UserError
from trimtab.workflow.api import Options, RunRequest, connect, param_text, run_search
from trimtab.workflow.api.run import Run, start


class Project:
    """A workflow file and the runs in its folder, or with `cluster=True`, the runs in a namespace.

    `path` is the file or its folder. `store` is a URL, and is $TRIMTAB_STORE by default.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        *,
        store: str | None = None,
        cluster: bool = False,
        namespace: str | None = None,
        context: str | None = None,
    ) -> None:
        if (namespace or context) and not cluster:
            raise UserError('"namespace" and "context" need cluster=True.')
        # Absolute, since a notebook may change its working folder.
        self._path = Path(os.path.abspath(os.path.expanduser(path)))
        if not os.path.exists(self._path):
            raise UserError(f"{os.fspath(path)}: there is no such file or folder.")
        if not isinstance(store, str | None):
            raise UserError(
                f'"store" must be a URL such as "s3://bucket/path" or "file:///path", not {store!r}.'
            )
        self._store = store or os.environ.get("TRIMTAB_STORE") or None
        self._engine = connect(self._path, cluster, namespace, context, self._store)

    def __repr__(self) -> str:
        return f"Project({str(self._path)!r}{', cluster=True' * self._engine.on_cluster})"

    def run(
        self,
        params: Mapping[str, object] | None = None,
        *,
        only: str | Iterable[str] = (),
        jobs: int | None = None,
        no_cache: bool = False,
        isolate: bool = False,
    ) -> Run:
        """Runs the workflow, and returns when it has ended, however it ended. Ctrl-C cancels the run."""
        return start(self._engine, self._request(params, only, jobs, no_cache, isolate), wait=True)

    def submit(
        self,
        params: Mapping[str, object] | None = None,
        *,
        only: str | Iterable[str] = (),
        jobs: int | None = None,
        no_cache: bool = False,
        isolate: bool = False,
    ) -> Run:
        """Starts a run and does not wait for it. The run continues if this process ends."""
        return start(self._engine, self._request(params, only, jobs, no_cache, isolate), wait=False)

    def runs(self, *, where: str | None = None, sort: str | None = None) -> list[Run]:
        """The runs, newest first. `where` and `sort` are those of `trimtab runs`."""
        return [Run(self._engine, summary) for summary in run_search.find(self._engine, where, sort)]

    def get(self, name: str) -> Run:
        return Run(self._engine, self._engine.summary(name))

    def lineage(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """The run and task that made the file, and its inputs, as `trimtab lineage --json` has them."""
        from trimtab.workflow.api import lineage

        return lineage.as_dict(lineage.trace(self._engine, Path(os.path.expanduser(path))))

    def _request(
        self, params: object, only: str | Iterable[str], jobs: int | None, no_cache: bool, isolate: bool
    ) -> RunRequest:
        if jobs is not None and not (isinstance(jobs, int) and jobs > 0):
            raise UserError(f'"jobs" must be a whole number from 1 up, not {jobs!r}.')
        if not isinstance(params, Mapping | None):
            raise UserError(f'"params" must be a dict such as {{"lr": 0.1}}, not {params!r}.')
        options = Options(
            params={str(name): param_text.of(name, value) for name, value in (params or {}).items()},
            only=(only,) if isinstance(only, str) else tuple(map(str, only)),
            jobs=jobs and int(jobs),
            no_cache=bool(no_cache),
            isolate=bool(isolate),
            store=self._store,
        )
        return self._engine.prepare(options)
