"""The errors that are shown to a user as a message, never as a traceback."""


class UserError(Exception):
    """An error that the user can fix. The message says what is wrong, where, and what to do."""

    _exit_code = 2


def exit_code_of(error: UserError) -> int:
    """This is a function because an attribute would become public API of `ApiError`."""
    return error._exit_code
