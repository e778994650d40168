"""A Hugging Face Hub client with timeouts, whose failures are `UserError`s."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

import httpx2
from huggingface_hub import HfApi, set_client_factory
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils._http import default_client_factory

from teaapp.i18n.messages import UserError

TIMEOUT_SECONDS: float = 75  # to connect, or without any data sent or received
FILES_PER_COMMIT = 90  # the Hub advises fewer than 100


def _limit_timeouts(request: httpx2.Request) -> None:
    """A default on the client is not enough: huggingface_hub often passes `timeout=None`."""
    request.extensions["timeout"] = {
        phase: min(seconds or TIMEOUT_SECONDS, TIMEOUT_SECONDS)
        for phase, seconds in request.extensions["timeout"].items()
    }


def _create_client() -> httpx2.Client:
    client = default_client_factory()
    client.event_hooks["request"].append(_limit_timeouts)
    return client


set_client_factory(_create_client)


@contextmanager
def open_hub_client(repository: str) -> Iterator[HfApi]:
    """Yield a client, and convert its exceptions to `UserError`s that name `repository`."""
    try:
        yield HfApi()
    except (UserError, PermissionError):
        raise
    except HfHubHTTPError as error:
        if error.response.status_code == HTTPStatus.PAYMENT_REQUIRED:
            raise UserError(
                "The Hub refused %(name)s with status 402: the account's plan or quota does not "
                "cover it. %(cause)s",
                name=repository,
                cause=error.server_message or "",
            ) from error
        raise UserError(
            "The Hub refused %(name)s with status %(status)s. Check the name, and that HF_TOKEN "
            "or `hf auth login` gives access to it.",
            name=repository,
            status=error.response.status_code,
        ) from error
    except Exception as error:  # the library passes on its HTTP client's own errors
        raise UserError(
            "%(name)s cannot be reached on the Hub: %(cause)s", name=repository, cause=str(error)
        ) from error
