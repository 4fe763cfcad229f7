"""Checks the size of the results that decide what runs next."""

from collections.abc import Collection

import msgspec

from trimtab.workflow.core.records import Results
from trimtab.workflow.spec import limits
from trimtab.workflow.spec.values import BadValue


def check_steering(results: Results, steering: Collection[str]) -> None:
    used = {name: results[name] for name in steering if name in results}
    if (size := len(msgspec.json.encode(used))) > limits.STEERING_RESULT_BYTES:
        raise BadValue(
            f'its results that feed "when", "matrix" or "image" ({", ".join(used)}) take {size:,} '
            f"bytes, and the limit is 3 KB ({limits.STEERING_RESULT_BYTES:,}). "
            "Report a count, and put the list in an output"
        )
