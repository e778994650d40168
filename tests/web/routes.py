"""Every route under /api, for the tests that must hold for all of them."""

import re

from teaapp.web.app import ROUTERS

# (method, template), such as ("DELETE", "visits/{visit_id}")
API_ROUTES = sorted(
    (method, route.path.removeprefix("/"))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
)
WATCH_DIRECTORY_REQUEST = ("PUT", "batches/1/watch", {"interval_minutes": 5, "directory": "/"})
# These use the server's accounts, tokens or processor, so not even a demo's visitor may call them.
MACHINE_ROUTES = {
    "POST backups",
    "PUT users",
    "DELETE users",
    "POST models/hub-pushes",
    "POST models/hub-pulls",
    "POST fine-tune",
    "DELETE fine-tune",
}


def call_every_route(client):
    """Return each route's response to a request with no body and an id that does not exist."""
    return {
        f"{method} {path}": client.call(method, re.sub(r"\{\w+\}", "999", path))
        for method, path in API_ROUTES
    }
