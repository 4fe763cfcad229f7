"""What an object's managedFields say of other writers: who scaled it, and whether it has a status."""

from typing import NamedTuple

from trimtab.kube.objects import Object

REPLICAS_PATH = ("spec", "replicas")


class Scaled(NamedTuple):
    """The replicas were last set through the scale subresource."""

    path: tuple[str, ...]
    by: str
    certain: bool = True  # False if the number may instead be the kind's default.


_UNOWNED = Scaled(REPLICAS_PATH, "an autoscaler or `kubectl scale`", certain=False)


def scaled(obj: Object, records: list[Object]) -> Scaled | None:
    for record in records:
        if record.get("subresource") == "scale":
            path, fields = [], record.get("fieldsV1", {})
            while name := next((name for name in fields if name.startswith("f:")), None):
                path.append(name[2:])
                fields = fields[name]
            if path:
                return Scaled(tuple(path), f'"{record.get("manager")}"')
    # After a scale to zero, no manager owns the field, even after later scales.
    if records and isinstance(spec := obj.get("spec"), dict) and "replicas" in spec:
        held = (record.get("fieldsV1", {}).get("f:spec") for record in records)
        return None if any(fields == {} or "f:replicas" in (fields or ()) for fields in held) else _UNOWNED
    return None


def has_status(obj: Object, records: list[Object]) -> bool:
    """Whether a controller has written the status. A status may also hold only the schema's defaults."""
    if not isinstance(status := obj.get("status"), dict) or not status:
        return False
    seen = status.get("observedGeneration", 0) == obj["metadata"].get("generation")
    return seen or not records or any(record.get("subresource") == "status" for record in records)
