"""Distinguishing the failures that a user can remedy from bugs."""

from teaapp.allocator import is_out_of_memory
from teaapp.i18n import codes
from teaapp.i18n.messages import Message, UserError, describe_disk_error


def explain_error(error: BaseException) -> Message | None:
    """Return what to tell the user about `error`, or None if it is a bug."""
    if isinstance(error, UserError):
        return error.message
    if is_out_of_memory(error):
        return codes.OUT_OF_MEMORY
    return describe_disk_error(error) if isinstance(error, OSError) else None
