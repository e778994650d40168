"""A local fake of the Hugging Face Hub, which serves only the requests that teaapp makes."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT_SHA = "0" * 40
TIMESTAMP = "2026-01-01T00:00:00.000Z"


class HubState(dict):
    """Repositories by name, each with `private` and `files`, and a Space with its `volumes`.

    A commit adds `commit_sizes`, `history` (every path in any commit) and `lfs` (path by SHA-256).
    """

    def __init__(self):
        super().__init__()
        self.address = None
        self.buckets = {}  # whether each is private
        self.allowed_hardware = None  # None allows any; other hardware gets status 402
        self.responding = threading.Event()  # clear it to stall every request
        self.responding.set()


def _compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def parse_request(self):
        if not super().parse_request():
            return False
        hub = self.server.state
        if not hub.responding.is_set():
            hub.responding.wait()
            return False
        return True

    def send_reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        repositories = self.server.state
        if self.path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request['organization']}/{request['name']}"
            private = request.get("private") or request.get("visibility") == "private"
            hardware = request.get("hardware", "cpu-basic")
            allowed = repositories.allowed_hardware
            if request.get("type") == "space" and allowed is not None and hardware not in allowed:
                return self.send_reply({"error": f"{hardware} requires a subscription."}, 402)
            status = 409 if name in repositories else 200
            created = {"private": bool(private), "files": {}, "hardware": hardware}
            repositories.setdefault(name, created)
            url_prefix = (
                f"/{request['type']}s" if request.get("type") in ("space", "dataset") else ""
            )
            return self.send_reply({"url": f"{self.server.address}{url_prefix}/{name}"}, status)
        if "/preupload/" in self.path:
            upload_options = {"uploadMode": "regular", "shouldIgnore": False}
            return self.send_reply(
                {
                    "files": [
                        upload_options | {"path": file["path"]}
                        for file in json.loads(body)["files"]
                    ]
                }
            )
        if match := re.match(r"/api/\w+/(.+)/commit/", self.path):
            repository = repositories[match[1]]
            lines = list(map(json.loads, body.splitlines()))
            repository.setdefault("commit_sizes", []).append(len(lines) - 1)  # without the header
            for line in lines:
                if line["key"] == "file":
                    path = line["value"]["path"]
                    content = base64.b64decode(line["value"]["content"])
                    repository["files"][path] = content
                    repository.setdefault("history", set()).add(path)
                    repository.setdefault("lfs", {})[_compute_sha256(content)] = path
                if line["key"] == "deletedFile":
                    del repository["files"][line["value"]["path"]]
            url = f"{self.server.address}/{match[1]}/commit/{COMMIT_SHA}"
            return self.send_reply({"commitUrl": url, "commitOid": COMMIT_SHA})
        if match := re.match(r"/api/\w+/(.+)/super-squash/", self.path):
            repositories[match[1]]["history"] = set(repositories[match[1]]["files"])
        if match := re.match(r"/api/\w+/(.+)/lfs-files/batch", self.path):
            repository = repositories[match[1]]
            deleted = set(json.loads(body)["deletions"]["sha"])
            files = repository["files"]
            repository["lfs"] = {
                oid: path for oid, path in repository["lfs"].items() if oid not in deleted
            }
            for path in [
                path for path, content in files.items() if _compute_sha256(content) in deleted
            ]:
                del files[path]
        return self.send_reply({})  # also answers the README validation

    def do_GET(self):
        if self.path.startswith("/api/buckets/"):
            name = self.path.removeprefix("/api/buckets/")
            if (private := self.server.state.buckets.get(name)) is None:
                return self.send_reply({}, 404)
            sizes = {"size": 0, "totalFiles": 0}
            return self.send_reply({"id": name, "private": private, "createdAt": TIMESTAMP} | sizes)
        match = re.match(
            r"(?:/api)?(?:/models|/datasets|/spaces)?/([^/]+/[^/?]+)(?:/resolve/\w+/(.+))?",
            self.path,
        )
        if (repository := self.server.state.get(match[1])) is None:
            return self.send_reply({}, 404, X_Error_Code="RepoNotFound")
        if match[2]:
            content = repository["files"][match[2]]
            return self.send_reply(
                content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=COMMIT_SHA
            )
        if "/tree/" in self.path:
            return self.send_tree(dict(repository["files"]))
        if self.path.endswith("/lfs-files"):
            entry = {"oid": COMMIT_SHA, "pushedAt": TIMESTAMP, "size": 1}
            objects = repository.get("lfs", {}).items()
            return self.send_reply(
                [entry | {"fileOid": oid, "filename": path} for oid, path in objects]
            )
        files = [
            {"rfilename": name, "size": len(data)} for name, data in [*repository["files"].items()]
        ]
        info = {
            "id": match[1],
            "sha": COMMIT_SHA,
            "private": repository["private"],
            "siblings": files,
        }
        runtime = {"stage": "RUNNING", "volumes": repository.get("volumes")}
        return self.send_reply(info | {"runtime": runtime})

    def send_tree(self, files):
        directory = unquote(urlsplit(self.path).path).partition("/tree/main")[2].strip("/")
        entry = {"type": "file", "size": 1, "oid": COMMIT_SHA}
        lfs = {"size": 1, "pointerSize": 1}
        entries = [
            entry | {"path": path, "lfs": lfs | {"oid": _compute_sha256(content)}}
            for path, content in files.items()
            if not directory or path.startswith(f"{directory}/")
        ]
        if directory and not entries:
            return self.send_reply({}, 404, X_Error_Code="EntryNotFound")
        return self.send_reply(entries)

    do_HEAD = do_GET


@contextmanager
def run_fake_hub(monkeypatch):
    """Yield the server's `HubState`. A subprocess reaches it with HF_ENDPOINT set to `address`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.state = HubState()
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.state.address = server.address
        # `shutdown` waits for up to one poll interval, which is 0.5 s by default.
        options = {"poll_interval": 0.02}
        threading.Thread(target=server.serve_forever, kwargs=options, daemon=True).start()
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
        url_template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setenv("HF_TOKEN", "stand-in")
        # The environment may set a timeout that is too large for a socket.
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10)
        monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
        try:
            yield server.state
        finally:
            server.state.responding.set()
            server.shutdown()  # or its thread spins on the closed socket
