"""The requests that the page makes. They are private to it, and may change with it."""

import asyncio
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import quote as escape

import msgspec
from aiohttp import web

from trimtab.errors import UserError
from trimtab.workflow.core.records import Record
from trimtab.workflow.runner.failures import printable
from trimtab.workflow.spec.diagnostics import quote
from trimtab.workflow.store.store import file_stem
from trimtab.workflow.web import logs, outputs, plot, table, views
from trimtab.workflow.web.logs import Log
from trimtab.workflow.web.source import Run, Source
from trimtab.workflow.web.table import Row
from trimtab.workflow.web.timeline import Timeline

_MOST_SIDE_BY_SIDE = 12
_MOST_WORKFLOWS = 200
_BYTES = "application/octet-stream"
# Should a browser ever show a download, it has no script and no origin. Plots style themselves inline.
_SANDBOX = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _json(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")


def _count(request: web.Request, name: str) -> int | None:
    given = request.query.get(name)
    if given is not None and not re.fullmatch("[0-9]{1,18}", given):
        raise UserError(f'"{name}" must be a whole number, not {quote(given)}.')
    return None if given is None else int(given)


class Routes:
    def __init__(self, source: Source) -> None:
        self._source = source

    def table(self) -> list[web.RouteDef]:
        run = "/api/runs/{run}"
        return [
            web.get("/api/place", self._place),
            web.get("/api/runs", self._runs),
            web.get("/api/compare", self._compare),
            web.get("/api/plot", self._plot_runs),
            web.get(run, self._run),
            web.get(f"{run}/timeline", self._timeline),
            web.get(f"{run}/instances", self._instances),
            web.get(f"{run}/plot", self._plot_instances),
            web.get(f"{run}/task", self._task),
            web.get(f"{run}/log", self._log),
            web.get(f"{run}/search", self._search),
            # aiohttp writes a stream's body even in answer to HEAD.
            web.get(f"{run}/whole-log", self._whole_log, allow_head=False),
            web.get(f"{run}/outputs", self._outputs),
            web.get(f"{run}/preview", self._preview),
            web.get(f"{run}/output", self._output, allow_head=False),
            web.post(f"{run}/cancel", self._cancel),
            web.post(f"{run}/approve", self._approve),
            web.post(f"{run}/resume", self._resume),
        ]

    async def _place(self, _: web.Request) -> web.Response:
        return _json({"place": self._source.place, "cluster": self._source.on_cluster})

    async def _runs(self, request: web.Request) -> web.Response:
        rows = await self._source.rows()
        workflows = sorted(name for name, _ in Counter(r.group for r in rows).most_common(_MOST_WORKFLOWS))
        return _json({**table.describe(rows, request.query), "workflows": workflows})

    async def _compared(self, request: web.Request) -> Sequence[Row]:
        """The runs that are named, or else those that the filters match."""
        rows = await self._source.rows()
        if not (names := request.query.getall("run", [])):
            return table.select(rows, request.query)[0]
        known = {row.name: row for row in rows}
        if missing := [name for name in names if name not in known]:
            raise UserError(f"there is no run {quote(missing[0])}.")
        return [known[name] for name in dict.fromkeys(names)]

    async def _compare(self, request: web.Request) -> web.Response:
        shown, where = table.paged(
            await self._compared(request), request.query.get("page"), _MOST_SIDE_BY_SIDE
        )
        return _json({**where, **views.side_by_side([await self._source.run(r.name) for r in shown])})

    async def _plot_runs(self, request: web.Request) -> web.Response:
        return _json(plot.describe(await self._compared(request), request.query))

    async def _find(self, request: web.Request) -> Run:
        return await self._source.run(request.match_info["run"])

    async def _find_instance(self, request: web.Request) -> tuple[Run, Record]:
        run = await self._find(request)
        return run, views.instance(run, request.query.get("task", ""))

    async def _run(self, request: web.Request) -> web.Response:
        return _json(views.run(await self._find(request)))

    async def _timeline(self, request: web.Request) -> web.Response:
        return _json(Timeline(await self._find(request)).describe(request.query))

    async def _instance_rows(self, request: web.Request) -> list[Row]:
        records = (await self._find(request)).board.named(request.query.get("task"))
        return list(map(table.of_instance, records))

    async def _instances(self, request: web.Request) -> web.Response:
        return _json(table.describe(await self._instance_rows(request), request.query))

    async def _plot_instances(self, request: web.Request) -> web.Response:
        rows, _ = table.select(await self._instance_rows(request), request.query)
        return _json(plot.describe(rows, request.query))

    async def _task(self, request: web.Request) -> web.Response:
        return _json(views.task(await self._find(request), request.query.get("task", "")))

    async def _find_log(self, request: web.Request) -> Log | None:
        run, record = await self._find_instance(request)
        asked = _count(request, "log")
        number = views.last_log(run, record) if asked is None else asked
        return None if number is None else await self._source.log(run, record, number)

    async def _log(self, request: web.Request) -> web.Response:
        start, middle, end = (_count(request, name) for name in ("after", "around", "before"))
        if (log := await self._find_log(request)) is None:
            return _json({"copy": None, "size": 0, "start": 0, "end": 0, "next": 0, "lines": []})
        if start is not None:
            window = await asyncio.to_thread(logs.after, log, start)
        elif middle is not None:
            window = await asyncio.to_thread(logs.around, log, middle)
        else:
            window = await asyncio.to_thread(logs.before, log, end)
        # A pod's log gives way to the store's, whose offsets may differ.
        return _json({"copy": hashlib.sha256(os.fsencode(log.name)).hexdigest()[:12], **window})

    async def _search(self, request: web.Request) -> web.Response:
        log, text = await self._find_log(request), request.query.get("find", "")
        if not (log and text):
            return _json({"size": 0, "next": 0, "matches": []})
        return _json(await asyncio.to_thread(logs.search, log, text, _count(request, "after") or 0))

    async def _whole_log(self, request: web.Request) -> web.StreamResponse:
        log = await self._find_log(request)
        if log is None or await asyncio.to_thread(log.size) == 0:
            raise UserError("this attempt has no log.")
        name = f"{request.match_info['run']}.{file_stem(request.query['task']).rpartition('.')[0]}.log"
        return await _download(request, name, _BYTES, None, log.backend.read(log.name))

    async def _outputs(self, request: web.Request) -> web.Response:
        run, record = await self._find_instance(request)
        return _json(await asyncio.to_thread(lambda: outputs.listing(run.store(), record, request.query)))

    async def _find_output(self, request: web.Request) -> tuple[Run, Record, outputs.Output]:
        run, record = await self._find_instance(request)
        path = request.query.get("file", "")
        return run, record, await asyncio.to_thread(lambda: outputs.find(run.store(), record, path))

    async def _preview(self, request: web.Request) -> web.Response:
        run, _, output = await self._find_output(request)
        return _json(await asyncio.to_thread(outputs.preview, run.store(), output))

    async def _output(self, request: web.Request) -> web.StreamResponse:
        run, record, output = await self._find_output(request)
        name, chunks = printable(os.path.basename(output.path)), outputs.content(run.store(), record, output)
        if output.entry.kind != "file":
            return await _download(request, f"{name}.tar", _BYTES, None, chunks)
        return await _download(
            request, name, outputs.IMAGES.get(output.suffix, _BYTES), output.entry.size, chunks
        )

    async def _cancel(self, request: web.Request) -> web.Response:
        await self._source.cancel(request.match_info["run"])
        return _json({})

    async def _approve(self, request: web.Request) -> web.Response:
        await self._source.approve(request.match_info["run"], request.query.get("task", ""))
        return _json({})

    async def _resume(self, request: web.Request) -> web.Response:
        return _json({"run": await self._source.resume(request.match_info["run"])})


async def _download(
    request: web.Request, name: str, kind: str, size: int | None, chunks: Iterator[bytes]
) -> web.StreamResponse:
    disposition = f"attachment; filename*=UTF-8''{escape(name, safe='')}"
    response = web.StreamResponse(
        headers={
            "Content-Type": kind,
            "Content-Disposition": disposition,
            "Content-Security-Policy": _SANDBOX,
        }
    )
    response.content_length = size
    # Damage shows only after the last chunk, so one is held back, and a damaged file never arrives whole.
    held = b""
    try:
        while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
            if held:
                await response.prepare(request)
                await response.write(held)
            held = chunk
        await response.prepare(request)
        await response.write_eof(held)
    except (UserError, OSError):
        if not response.prepared:
            raise
        if request.transport:
            request.transport.abort()
    return response
