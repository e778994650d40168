"""Who is making a request, whose data they see, and what they may do."""

from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from starlette.requests import HTTPConnection

from teaapp.i18n.translation import LANGUAGES
from teaapp.reports.templating import Renderer
from teaapp.storage.workspace import Workspace
from teaapp.web.operations import BackgroundOperations
from teaapp.web.uploads import UploadStore

CONTEXT_SCOPE_KEY = "teaapp.context"


class AccessLevel(IntEnum):
    """What a caller may do. Each level includes the lower ones."""

    ANONYMOUS = 0  # a local program, which may only call /predict
    LABELLER = 1
    VISITOR = 2  # manages a workspace of their own, but nothing that the machine shares
    ADMIN = 3


@dataclass(frozen=True)
class RequestContext:
    """What `AccessMiddleware` stores in the ASGI scope for an authenticated request."""

    workspace: Workspace
    uploads: UploadStore
    operations: BackgroundOperations
    access_level: AccessLevel = AccessLevel.ADMIN
    user_name: str | None = None  # if they signed in


@dataclass(frozen=True)
class PageRenderer(Renderer):
    """A `Renderer` that finds the pages' templates as well as the reports'."""

    template_packages: ClassVar[tuple[str, ...]] = ("teaapp.web", "teaapp.reports")


def get_request_language(request: HTTPConnection) -> str:
    """Return the `language` parameter, or else the browser's language, or else "en"."""
    requested = request.query_params.get("language") or request.headers.get("accept-language", "")
    return requested[:2].lower() if requested[:2].lower() in LANGUAGES else "en"
