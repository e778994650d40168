"""Turning exceptions into HTTP responses of the form `{"error": "<translated sentence>"}`."""

from http import HTTPStatus

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from teaapp.i18n.errors import explain_error
from teaapp.i18n.messages import (
    ConflictError,
    DatabaseUnavailableError,
    ForbiddenError,
    Message,
    NotFoundError,
    UserError,
)
from teaapp.i18n.translation import translate_message
from teaapp.web.context import get_request_language
from teaapp.web.uploads import QuotaExceededError, UploadNotFoundError

PAGE_OUTDATED = Message("The page is out of date. Reload it.")
REQUEST_TOO_LARGE = Message("That is too much at once. Send less.")
_STATUS_BY_ERROR_TYPE: dict[type[Exception], HTTPStatus] = {  # the first match wins
    ForbiddenError: HTTPStatus.FORBIDDEN,
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    UploadNotFoundError: HTTPStatus.GONE,
    QuotaExceededError: HTTPStatus.TOO_MANY_REQUESTS,
    DatabaseUnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    UserError: HTTPStatus.BAD_REQUEST,
    RequestValidationError: HTTPStatus.UNPROCESSABLE_ENTITY,
    OSError: HTTPStatus.INSUFFICIENT_STORAGE,
    MemoryError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def install_error_handlers(app: FastAPI) -> None:
    """An `Exception` that is none of the known types is answered with 500, and then logged."""
    for error_type in (*_STATUS_BY_ERROR_TYPE, Exception):
        app.add_exception_handler(error_type, handle_error)


async def handle_error(request: Request, error: Exception) -> Response:
    statuses = (
        status for type_, status in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, type_)
    )
    status = next(statuses, HTTPStatus.INTERNAL_SERVER_ERROR)
    return build_error_response(request, status, _describe_error(error))


def build_error_response(request: Request, status: int, message: Message) -> Response:
    """Return `message` as JSON, in the request's language."""
    return JSONResponse(
        {"error": translate_message(message, get_request_language(request))}, status
    )


def _describe_error(error: Exception) -> Message:
    if isinstance(error, RequestValidationError):
        if any(detail["type"].endswith("too_long") for detail in error.errors()):
            return REQUEST_TOO_LARGE
        field_name = ".".join(map(str, error.errors()[0]["loc"][1:]))
        return Message(
            "The value of %(field)s is not valid. Correct it, or reload the page.",
            {"field": field_name or "?"},
        )
    return explain_error(error) or Message(
        "teaapp met an unexpected error. Its log has the details."
    )
