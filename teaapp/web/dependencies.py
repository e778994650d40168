"""Route dependencies. Every route under /api takes one of the three access annotations."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Header, Query, Request

from teaapp.i18n.messages import ForbiddenError
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import TaskSpec, get_task_spec
from teaapp.web.context import (
    CONTEXT_SCOPE_KEY,
    AccessLevel,
    PageRenderer,
    RequestContext,
    get_request_language,
)
from teaapp.web.operations import BackgroundOperations
from teaapp.web.schemas import MAX_TEXT_LENGTH
from teaapp.web.uploads import UploadStore


@dataclass(frozen=True)
class PageContext(PageRenderer):
    """The caller's `RequestContext`, with the request's language and task."""

    workspace: Workspace
    uploads: UploadStore
    operations: BackgroundOperations
    access_level: AccessLevel
    user_name: str | None

    @property
    def spec(self) -> TaskSpec:
        return get_task_spec(self.task_name)

    def require_access(self, level: AccessLevel) -> None:
        """Raise `ForbiddenError` unless the caller has at least `level`."""
        if self.access_level == AccessLevel.VISITOR < level:
            raise ForbiddenError("The demo cannot do that. Run teaapp on your own machine.")
        if self.access_level < level:
            raise ForbiddenError("Only an admin can do that.")

    def resolve_labeller(self, typed_name: str) -> str:
        """Return the name that a label bears: the signed-in user's, or else `typed_name`."""
        return self.user_name or typed_name


@dataclass(frozen=True)
class RequireAccess:
    """The dependency that checks the caller's access level, and builds their `PageContext`."""

    level: AccessLevel

    async def __call__(
        self, request: Request, task: Annotated[str, Query(max_length=MAX_TEXT_LENGTH)] = ""
    ) -> PageContext:
        caller: RequestContext = request.scope[CONTEXT_SCOPE_KEY]
        context = PageContext(
            language=get_request_language(request),
            task_name=task,
            workspace=caller.workspace,
            uploads=caller.uploads,
            operations=caller.operations,
            access_level=caller.access_level,
            user_name=caller.user_name,
        )
        context.require_access(self.level)
        return context


async def get_request_age(
    request_age: Annotated[float, Header(ge=0, le=30 * 86400)] = 0,
) -> timedelta:
    """Return how long ago the user acted: a write may have waited for the network."""
    return timedelta(seconds=request_age)


LabellerContext = Annotated[PageContext, Depends(RequireAccess(AccessLevel.LABELLER))]
VisitorContext = Annotated[PageContext, Depends(RequireAccess(AccessLevel.VISITOR))]
AdminContext = Annotated[PageContext, Depends(RequireAccess(AccessLevel.ADMIN))]
RequestAge = Annotated[timedelta, Depends(get_request_age)]
