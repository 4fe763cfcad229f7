"""The errors that are shown to a user as a message, never as a traceback."""


class UserError(Exception):
    """Something the user can mend. The message says what is wrong, where, and what to do."""

    _exit_code = 2


def exit_code_of(error: UserError) -> int:
    """A function, because an attribute would be part of the public `ApiError`."""
    return error._exit_code
