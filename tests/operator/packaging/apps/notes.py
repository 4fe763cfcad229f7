"""An operator that needs rights of every sort. The tests replace NAME."""

from trimtab import Context, Desired, Event, Model, Operator, Resource


class NoteSpec(Model):
    text: str
    """As in {{ .Values.image }} or {{ fail "rendered" }}."""


class NoteStatus(Model):
    phase: str = ""


class Note(Resource[NoteSpec, NoteStatus], group="NAME.example.com", version="v1", plural="notae"):
    """A note."""


class Board(Resource[NoteSpec, NoteStatus], group="NAME.example.com", version="v1", scope="Cluster"):
    """A board."""


operator = Operator("NAME")


@operator.reconciler(
    Note, owns=["v1/ConfigMap"], reads=["v1/Namespace"], permissions={"odd{{ fail }}.example.com": ["get"]}
)
def reconcile(note: Note, context: Context) -> Desired:
    phase = context.get("v1/Namespace", note.namespace)["status"]["phase"]
    page = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": note.spec.text}}
    return Desired(children=[page], status=NoteStatus(phase=phase), events=[Event("Noted", note.spec.text)])


@operator.cleanup(Note)
def forget(note: Note, context: Context) -> None:
    return None


@operator.reconciler(Board)
def announce(board: Board, context: Context) -> Desired:
    return Desired(status=NoteStatus(phase="Up"), events=[Event("Announced", board.spec.text)])
