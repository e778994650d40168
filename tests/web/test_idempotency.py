"""A write that is sent again with the same key is applied once."""

from concurrent.futures import ThreadPoolExecutor

from teaapp.tasks.service import load_task_names
from tests.web.client import ApiClient


def create_task(address, name, key, classes="a,b"):
    body = {"name": name, "classes": classes, "ordered": False}
    return ApiClient(address).call("POST", "tasks", json=body, headers={"idempotency-key": key})


def test_concurrent_duplicates_get_the_first_response(address, app_workspace):
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda _: create_task(address, "roast", "first"), range(6)))
    assert {(item.status_code, item.text) for item in responses} == {(201, responses[0].text)}
    assert load_task_names(app_workspace).count("roast") == 1
    assert create_task(address, "roast", "second").is_client_error


def test_a_refusal_is_not_replayed(address):
    assert create_task(address, "grade", "third", classes="a").status_code == 400
    assert create_task(address, "grade", "third").status_code == 201


def test_errors_have_a_status_and_the_readers_language(address):
    client = ApiClient(address, headers={"accept-language": "zh-CN"})
    response = client.call("GET", "status", task="absent")
    assert response.status_code == 404 and "任务" in response.json()["error"]
    assert client.call("POST", "tasks", json={"name": 1}).status_code == 422
