"""Calling the app's routes as its page does, without a browser."""

import httpx

from tests.processes import get_owner_cookies, wait_until


class ApiClient(httpx.Client):
    def __init__(self, address, **options):
        """Acts as the owner, if the app has one, unless `cookies` is given."""
        options.setdefault("cookies", get_owner_cookies(address))
        super().__init__(base_url=address, timeout=60, trust_env=False, **options)

    def sign_in(self, name, password):
        return self.post("login", data={"username": name, "password": password})

    def call(self, method, path, task="stage", *, json=None, headers=None, **query):
        """Request `api/<path>`, with `json` as its body and the other keywords as its query."""
        parameters = {"task": task, **query}
        return self.request(method, f"api/{path}", params=parameters, json=json, headers=headers)

    def upload(self, data):
        return self.post("gradio_api/upload", files={"files": ("leaf.jpg", data)})

    def finish_operation(self, response):
        """Return the final state of the background operation that `response` started."""
        path = f"operations/{response.raise_for_status().json()['operation_id']}"

        def get_final_state():
            state = self.call("GET", path).raise_for_status().json()
            return state["status"] != "running" and state

        return wait_until(get_final_state, poll_seconds=0.02)

    def label_photo(self, data, label, task="stage", name="a.jpg", labeller=""):
        """Upload `data` and label it under Read. Return the first refusal, or the last response."""
        if not (upload := self.upload(data)).is_success:
            return upload
        body = {"path": upload.json()[0], "name": name, "label": label, "labeller": labeller}
        return self.call("POST", "read/labels", task, json=body | {"model_version": None})
