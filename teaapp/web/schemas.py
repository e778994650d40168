"""The request and response types that several routers share."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from teaapp.web.uploads import build_file_url

MAX_TEXT_LENGTH = 10_000  # characters, in any one field

RowId = Annotated[int, Field(ge=0, lt=2**31)]
RowIds = Annotated[tuple[RowId, ...], Field(max_length=2000)]
PhotoIds = Annotated[tuple[RowId, ...], Field(max_length=800)]
Figure = dict[str, Any]  # Plotly's `data` and `layout`


class RequestBody(BaseModel, frozen=True, extra="forbid", str_max_length=MAX_TEXT_LENGTH):
    """The base of every JSON request body."""


class UploadBody(RequestBody, frozen=True):
    """Names an upload by its `path` on the server, and the file's original `name`."""

    path: str
    name: Annotated[str, Field(max_length=1000)]


class HtmlResponse(BaseModel):
    html: str


class Download(BaseModel):
    name: str
    url: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(name=path.name, url=build_file_url(path))
