"""Translatable messages, and the exceptions that carry them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class Message:
    """An English sentence with `%(name)s` fields, which is also its key in the catalogues."""

    text: str
    values: dict[str, Any] = field(default_factory=dict)
    code: str | None = None  # set if the message can be stored: see `codes`

    def __str__(self) -> str:
        return self.text % self.values

    def with_values(self, **values: Any) -> Self:
        """Return a copy with `values` added to its field values."""
        return replace(self, values=self.values | values)

    def with_file_name(self, file_name: str) -> "Message":
        """Return this message prefixed with `file_name`."""
        return _FILE_ERROR.with_values(file=file_name, cause=self)


MESSAGES_BY_CODE: dict[str, Message] = {}


def define_message(code: str, text: str) -> Message:
    """Register `text` as the current sentence for `code`."""
    MESSAGES_BY_CODE[code] = Message(text, code=code)
    return MESSAGES_BY_CODE[code]


_FILE_ERROR = define_message("file_error", "%(file)s: %(cause)s")
_DISK_ERROR = define_message("disk_error", "The disk refused: %(cause)s.")


class UserError(Exception):
    """An error that the user can correct. The page and the CLI show it without a traceback."""

    def __init__(self, message: Message | str, /, **values: Any) -> None:
        super().__init__(message)
        template = Message(message) if isinstance(message, str) else message
        self.message = template.with_values(**values)

    def __str__(self) -> str:
        return str(self.message)


class NotFoundError(UserError):
    """The requested resource does not exist, or has been deleted."""


class ConflictError(UserError):
    """The request is valid, but conflicts with what is stored."""


class ForbiddenError(UserError):
    """The caller's role does not allow the request."""


class DatabaseUnavailableError(UserError):
    """The database is temporarily unavailable. Background work retries after this error."""


def describe_disk_error(error: OSError) -> Message:
    """Return a message that quotes the operating system's description of `error`."""
    return _DISK_ERROR.with_values(cause=error.strerror or str(error))


@contextmanager
def prefix_errors(file_name: str) -> Iterator[None]:
    """Prefix the message of any `UserError` raised in the block with `file_name`."""
    try:
        yield
    except UserError as error:
        error.message = error.message.with_file_name(file_name)
        raise


def check_choice(names: Iterable[str], choices: Collection[str]) -> None:
    """Raise `UserError` unless each of `names` is in `choices`."""
    for name in names:
        if name not in choices:
            raise UserError(
                "%(name)s is not on offer. Choose from: %(known)s.",
                name=name,
                known=", ".join(choices),
            )
