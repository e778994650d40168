"""Error messages for loops that must continue after one item fails."""

import logging

from teaapp.i18n import codes
from teaapp.i18n.errors import explain_error
from teaapp.i18n.messages import Message

logger = logging.getLogger(__name__)


def describe_failure(error: Exception) -> Message:
    """Return a message for any `error`, and log the traceback of one that is a bug."""
    if message := explain_error(error):
        return message
    logger.error("Unexpected error", exc_info=error)
    return codes.ERROR.with_values(cause=repr(error))
