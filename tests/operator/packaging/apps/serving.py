"""Webhooks, a second version and an aggregated API."""

from notes import Note, NoteSpec, NoteStatus, Resource, operator

# What follows is appended to notes.py.


class OldNote(
    Resource[NoteSpec, NoteStatus], group="NAME.example.com", version="v1beta1", kind="Note", plural="notae"
):
    """A note, as it was."""


class Pin(Resource[NoteSpec, NoteStatus], group="pins.NAME.example.com", version="v1"):
    """A pin."""


@operator.converter(OldNote, Note)
def upward(note):
    return Note(name=note.name, spec=note.spec, status=note.status)


@operator.converter(Note, OldNote)
def downward(note):
    return OldNote(name=note.name, spec=note.spec, status=note.status)


@operator.validator(Note, permissions={"nodes": ["list"]})
def validate(note, request):
    return None


@operator.defaulter("v1/Pod", labels="NAME=yes")
def default(pod, request):
    return pod


@operator.api(Pin, "list")
def pins(request):
    return []
