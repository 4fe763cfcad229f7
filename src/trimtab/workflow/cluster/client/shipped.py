"""Notes a cluster run's commit when it is submitted, and reads back the folder that it was shipped with."""

import base64
import io
import os
import zipfile
import zlib
from collections.abc import Callable

from trimtab.workflow.cluster.client.connection import Connection
from trimtab.workflow.cluster.resource import KIND, Workflow, origin_of
from trimtab.workflow.core.records import Artifact
from trimtab.workflow.lineage import origin
from trimtab.workflow.lineage.git import GitQuery
from trimtab.workflow.lineage.origin import RunOrigin
from trimtab.workflow.lineage.recorded_run import RecordedRun
from trimtab.workflow.lineage.screening import SecretScreen
from trimtab.workflow.local.request import RunRequest
from trimtab.workflow.spec import loading
from trimtab.workflow.store import tree
from trimtab.workflow.store.tree import Damaged

# The spec names the folder already, so this holds only what the spec lacks.
ANNOTATION = "trimtab.dev/origin"


def annotation(request: RunRequest, is_output: Callable[[str], bool]) -> str:
    status = GitQuery(str(request.state.root)).status(is_output)
    names = {name for task in request.workflow.tasks.values() for name in task.secrets}
    screen = SecretScreen((os.environ[name] for name in names if name in os.environ), os.environ)
    params = request.workflow.params
    hidden = {name: shown for name, text in params.items() if (shown := screen.value(name, text)) != text}
    return origin.encode(
        RunOrigin(file=request.file.name, git=status and status.commit, params=hidden)
    ).decode()


def load(run: RecordedRun, cluster: Connection) -> RecordedRun:
    if not (fetched := cluster.get(KIND, run.name)):
        return run.load()
    found = Workflow.from_object(fetched)
    spec, first = found.spec, origin_of(found)
    run.on_cluster, run.first_name, run.scheduled_time = True, first.run, first.scheduled_time
    try:
        noted = origin.decode(found.annotations.get(ANNOTATION, '{"file":""}'), RunOrigin)
        run.blobs = _unpack(spec.folder.blobs) if spec.folder and spec.folder.blobs else {}
        for digest in filter(None, (spec.folder.snapshot, spec.folder.inputs) if spec.folder else ()):
            run.files |= (
                tree.parse(run.blobs[digest])
                if digest in run.blobs
                else run.store.tree_of(Artifact(digest, 0))
            )
    except Damaged as error:
        run.why_unrecorded, run.files = f"its folder is lost: {str(error).rstrip('.')}", {}
        return run
    run.files.pop("", None)
    file = run.summary.file or loading.DEFAULT_FILE
    for path, text in {file: spec.workflow, **spec.param_files}.items():
        run.add_file(path, text.encode())
    run.origin = RunOrigin(file=file, git=noted.git, params=noted.params, ended=True)
    return run


def _unpack(blobs: str) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(blobs))) as archive:
            return {digest: archive.read(digest) for digest in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError):
        raise Damaged("spec.folder.blobs is damaged.") from None
