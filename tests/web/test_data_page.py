import zipfile

import pytest
from playwright.sync_api import expect

from teaapp import accounts
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.tasks.service import (
    create_task_from_text,
    find_active_model,
    load_task,
    load_task_names,
)
from tests.photos import make_noise_photo, write_file, write_tinted_dataset
from tests.processes import wait_until
from tests.web.browser import (
    PHONE,
    add_latency,
    cut_network,
    double_tap,
    drop_next_response,
    fits_viewport,
    get_route,
    open_tab,
    wait_until_rendered,
)
from tests.web.client import ApiClient

MARKUP = '<img src=x onerror="throw 1">'


@pytest.fixture
def task_name(address, app_workspace, request):
    name = request.node.name[5:45].strip("_")
    create_task_from_text(app_workspace, name, f"green,red,blue,{MARKUP}", ordered=True)
    return name


def get_class_button(page, class_name, text):
    return page.locator(f'.class-list [data-label="{class_name}"]').get_by_role("button", name=text)


def test_an_import_survives_a_lost_poll_trains_a_model_and_exports(
    open_app, app_workspace, task_name, tmp_path
):
    page = open_app(task_name, "data")
    drop_next_response(page, "**/api/operations/*")
    page.set_input_files("#import-directory", write_tinted_dataset(tmp_path / "in", range(24)))
    expect(page.locator("#outcome")).to_contain_text("Imported 24")
    expect(page.locator("#outcome .problem")).to_have_count(0)
    expect(page.locator('.class-list [data-label="red"]')).to_contain_text("Photos: 12")
    wait_until(lambda: find_active_model(app_workspace, task_name))
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    assert len(zipfile.ZipFile(download.value.path()).namelist()) == 25


def test_classes_are_renamed_moved_merged_and_restored(open_app, app_workspace, task_name):
    page = open_app(task_name, "data", **PHONE)
    class_titles = page.locator("#task-classes .class-list b")
    get_class_button(page, "red", "Rename").click()
    page.fill("#rename-class [name=new_name]", "<b>红</b>")
    page.keyboard.press("Enter")
    expect(class_titles).to_have_text(["green", "<b>红</b>", "blue", MARKUP])
    get_class_button(page, "blue", "Move up").click()
    expect(class_titles).to_have_text(["green", "blue", "<b>红</b>", MARKUP])
    get_class_button(page, "blue", "Merge").click()
    page.select_option("#merge-class select", "green")
    page.click("#merge-class .main")
    expect(page.locator('.class-list [data-label="blue"]')).to_contain_text("Merged into green")
    get_class_button(page, "blue", "Restore").click()
    expect(class_titles).to_have_count(4)
    with cut_network(page):
        page.fill("#new-class", "W" * 60)
        page.click("#add-class")
        expect(page.locator("#offline")).to_contain_text("not saved yet")
        expect(class_titles).to_have_count(4)
    expect(class_titles).to_have_count(5)
    assert len(load_task(app_workspace, task_name).classes) == 5
    assert fits_viewport(page)


def test_a_double_tap_retires_one_class(open_app, app_workspace, task_name):
    page = open_app(task_name, "data", **PHONE)
    questions = []

    def accept_first_question(dialog):
        questions.append(dialog.message)
        if len(questions) == 1:
            dialog.accept()
        else:
            dialog.dismiss()

    page.on("dialog", accept_first_question)
    with add_latency(page):
        double_tap(get_class_button(page, "red", "Retire"))
        expect(get_class_button(page, "red", "Restore")).to_be_visible()
    assert len(questions) == 1
    get_class_button(page, "blue", "Retire").click()  # where a late second tap lands
    assert "Stop offering blue?" in questions[1]
    assert load_task(app_workspace, task_name).retired_classes == ("red",)


def test_agreement_links_to_the_disputes(open_app, app_workspace, task_name, tmp_path):
    for labeller, label in {"Mei": "green", "Lin": "red"}.items():
        write_file(tmp_path / labeller / label / "a.jpg", make_noise_photo(1))
        options = ImportOptions(labeller=labeller)
        import_photos(app_workspace, task_name, tmp_path / labeller, options)
    page = open_app(task_name, "data")
    expect(page.locator("#agreement td").first).to_have_text("Lin · Mei")
    page.get_by_role("button", name="Settle disputes (1)").click()
    expect(page.locator("body")).to_have_attribute("data-page-name", "label")
    assert get_route(page)["queue"] == "disputes"
    page.go_back()
    expect(page.locator("#agreement")).to_be_visible()
    page.reload()
    expect(page.locator("#agreement td").first).to_have_text("Lin · Mei")


def test_a_new_task_is_validated_and_its_name_is_escaped(open_app):
    name = MARKUP + "${1}"
    page = open_app("disease", "data")
    expect(page.locator("#import")).to_contain_text("Group: the plot")
    expect(page.locator("#import")).not_to_contain_text("batch", ignore_case=True)
    expect(page.get_by_role("button", name="Delete this task")).to_have_count(0)
    page.get_by_role("button", name="New task").click()
    page.fill("#new-task [name=name]", name)
    page.fill("#new-task [name=classes]", "green")
    page.get_by_role("button", name="Add the task").click()
    expect(page.locator("#new-task .error")).to_contain_text("at least two")
    page.fill("#new-task [name=classes]", f"green, {name}")
    page.get_by_role("button", name="Add the task").click()
    expect(page.locator("h1")).to_have_text(name)
    open_tab(page, "data")
    expect(page.locator("#task-classes .class-list b")).to_have_text(["green", name])
    expect(page.locator('img[src="x"]')).to_have_count(0)


def test_a_task_is_renamed_and_then_deleted(open_app, app_workspace, task_name, tmp_path):
    write_file(tmp_path / "in" / "green" / "a.jpg", make_noise_photo(2))
    import_photos(app_workspace, task_name, tmp_path / "in", ImportOptions())
    page = open_app(task_name, "data", **PHONE)
    page.get_by_role("button", name="Rename this task").click()
    page.fill("#rename-task input", "Roast / level")
    page.keyboard.press("Enter")
    expect(page.locator("#task :checked")).to_have_text("Roast / level")
    wait_until_rendered(page)
    assert get_route(page) == {"task": "Roast / level", "page": "data"}
    page.get_by_role("button", name="Delete this task").click()
    expect(page.locator("#delete-task")).to_contain_text("labels (1), batches (0)")
    page.check("#delete-task input")
    page.click("#delete-task .main")
    expect(page.locator("#outcome")).to_contain_text("Roast / level is deleted. Photos erased: 1.")
    expect(page.locator("#task")).not_to_contain_text("Roast")
    assert not {task_name, "Roast / level"} & set(load_task_names(app_workspace))


def test_built_in_tasks_cannot_be_renamed_or_deleted(address):
    with ApiClient(address) as client:
        for method, body in {"PATCH": {"name": "other"}, "DELETE": None}.items():
            response = client.call(method, "tasks", "stage", json=body)
            assert response.status_code == 400
            assert "built-in" in response.json()["error"]


def test_setting_a_password_is_confirmed_and_a_refused_role_is_reverted(open_app, app_workspace):
    page = open_app("stage", "data")
    page.fill("#users input[name=name]", "Lin")
    page.fill("#new-password", "seven infusions")
    page.click("#save-user")
    expect(page.locator("#toast")).to_contain_text("The password of Lin is set")
    assert accounts.sign_in(app_workspace, "Lin", "seven infusions")
    page.select_option("#users select", "admin")
    expect(page.locator("#users [selected]")).to_have_text("Admin")
    page.select_option("#users select", "labeller")
    expect(page.locator("#toast")).to_contain_text("only admin")
    expect(page.locator("#users select")).to_have_value("admin")
