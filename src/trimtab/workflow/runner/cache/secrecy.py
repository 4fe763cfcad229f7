"""Keeps secrets out of a record. A record names paths in plain text, and a path may hold a secret."""

import os

from trimtab.workflow.runner.cache import variables
from trimtab.workflow.runner.cache.dependencies import MISSING, Dependency
from trimtab.workflow.runner.cache.state import CurrentState

# Shorter text turns up in paths by chance.
_SHORTEST = 8


def drop_secrets(values: dict[str, str], state: CurrentState) -> str | None:
    """Removes the dependencies whose labels hold a secret. Returns why the result may then not be cached."""
    declared = {state.context.secrets[name].strip() for name in state.part.task.secrets}
    inherited = {value for name, value in state.inherited.items() if variables.may_hold_password(name, value)}
    why = None
    for secret in declared | inherited:
        text = os.path.normpath(secret).removeprefix(state.full(""))
        for label in [label for label in values if text in label] if len(text) >= _SHORTEST else ():
            # A secret may be the path of a key, which counts by the secret's name alone.
            if values[label] == MISSING or (secret in declared and Dependency.parse(label).subject == text):
                del values[label]
            elif secret in declared:
                del values[label]
                why = "the path of a file that it read holds one of its secrets"
    return why
