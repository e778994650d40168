import csv
import json
from datetime import datetime, timedelta
from time import tzset

import pytest
from PIL import Image, ImageFilter

from teaapp.batches import service as batch_service
from teaapp.batches.watcher import DirectoryWatcher
from teaapp.inference.preprocessing import preprocess_image
from teaapp.models.feature_cache import FeatureCache
from teaapp.tasks.service import find_active_model
from tests.photos import (
    encode_test_image,
    encode_with_capture_time,
    make_jpeg,
    make_multi_leaf_image,
    make_scene,
    write_file,
)
from tests.processes import wait_until

STAGE_MIDPOINT_MINUTES = {1: 25, 2: 140, 3: 330, 4: 550, 5: 700, 6: 780}


def write_batch_dataset(directory, day, photos_per_stage=5):
    """Write one batch's photos, timed by the paper's schedule, and return its table's path."""
    rows = ["file_name,label,group,time"]
    for stage, minutes in STAGE_MIDPOINT_MINUTES.items():
        for index in range(photos_per_stage):
            seed = 100 * day + 10 * stage + index
            write_file(directory / f"{seed}.jpg", make_jpeg(seed, stage, size=(400, 300)))
            elapsed_minutes = 0 if stage == 1 and not index else minutes + 5 * index
            time = datetime(2026, 5, day, 18) + timedelta(minutes=elapsed_minutes)
            rows.append(f"{seed}.jpg,{stage},night {day},{time}")
    return write_file(directory / "metadata.csv", "\n".join(rows).encode())


def test_stage_model_abstains_and_raises_no_alarm_until_validated_on_a_second_batch(
    teaapp, tmp_path
):
    evening = datetime(2026, 6, 1, 18)
    teaapp("batch", "start", "tonight", "--at", evening.isoformat())
    for stage, minutes in {3: 330, 4: 480, 5: 650, 6: 700}.items():
        image = make_scene(120 + 10 * (stage - 2), stage, size=(400, 300)).photo
        write_file(
            tmp_path / "new" / f"{stage}.jpg",
            encode_with_capture_time(image, evening + timedelta(minutes=minutes)),
        )
    teaapp("batch", "add", "tonight", tmp_path / "new")

    def get_status(minutes):
        time = (evening + timedelta(minutes=minutes)).isoformat()
        return teaapp("batch", "show", "tonight", "--at", time, "--json").json_lines[0]

    def get_prediction_statuses():
        lines = teaapp("predict", "--task", "stage", "--json", tmp_path / "new").json_lines
        return {line["status"] for line in lines}

    assert (get_status(500)["ready"], get_status(500)["photos"], get_status(705)["alarms"]) == (
        None,
        2,
        [],
    )
    teaapp("batch", "import", write_batch_dataset(tmp_path / "first", 1))
    teaapp("train", "--task", "stage", "--wait")
    assert get_prediction_statuses() == {"unsure"} and "second batch" in get_status(500)["message"]
    assert get_status(500)["ready"] and get_status(705)["alarms"] == []

    assert (
        "New batches: 1"
        in teaapp("batch", "import", write_batch_dataset(tmp_path / "second", 2)).stdout
    )
    assert "New batches: 0" in teaapp("batch", "import", tmp_path / "second").stdout
    teaapp("train", "--task", "stage", "--wait")
    early = get_status(500)
    assert "ok" in get_prediction_statuses() and (early["status"], early["stage"]) == ("ok", "4")
    assert early["ready"]["earliest"] < early["ready"]["likely"] < early["ready"]["latest"]
    assert early["alarms"] == [] and get_status(705)["alarms"] == ["overdone"]

    report = tmp_path / "report.html"
    teaapp("batch", "report", "tonight", report, "--earlier", "night 1", "--language", "zh")
    assert all(word in report.read_text("utf-8") for word in ("做青", "摇青", "晾青", "红边"))


def test_batch_photo_caches_all_features_under_the_synthetic_model(teaapp, workspace, tmp_path):
    path = write_file(tmp_path / "shoot.jpg", make_jpeg())
    teaapp("batch", "start", "tonight")
    teaapp("batch", "add", "tonight", path)
    model = find_active_model(workspace, "stage")
    network = model.network
    preprocessing = model.card.preprocessing
    (cached,) = FeatureCache(workspace, network, preprocessing).get_cached_features([1]).values()
    expected = network.extract_features(
        preprocess_image(path.read_bytes(), preprocessing), preprocessing
    ).features
    assert cached == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_batch_import_extends_its_batch_and_rejects_a_running_one_of_the_same_name(
    teaapp, tmp_path
):
    table = write_batch_dataset(tmp_path, 1, photos_per_stage=1)
    teaapp(
        "batch",
        "import",
        write_file(tmp_path / "half.csv", b"\n".join(table.read_bytes().split(b"\n")[:4])),
    )
    teaapp("batch", "import", table)
    fields = teaapp("batch", "show", "night 1", "--json").json_lines[0]
    assert (fields["photos"], fields["stage"]) == (6, "6")
    teaapp("batch", "start", "Night 2")
    assert (
        "already"
        in teaapp(
            "batch", "import", write_batch_dataset(tmp_path, 2, photos_per_stage=1), status=1
        ).stderr
    )
    assert "running  Night 2" in teaapp("batch", "list").stdout


def test_watcher_adds_each_version_of_an_overwritten_file_once(
    teaapp, workspace, tmp_path, monkeypatch
):
    def scan_batch(watcher):
        return list(map(str, watcher.scan_batch(batch_service.load_batch(workspace, batch_id))))

    monkeypatch.setattr("teaapp.batches.watcher.MIN_FILE_AGE", timedelta(milliseconds=50))
    teaapp("batch", "start", "night")
    batch_id = batch_service.find_batch(workspace, "stage", "night").id
    watcher = DirectoryWatcher(workspace)
    camera_file = write_file(tmp_path / "camera" / "now.jpg", b"")
    batch_service.configure_batch_watch(workspace, batch_id, 5, camera_file.parent)
    messages = []
    for data in (make_jpeg(1)[:3000], make_jpeg(1), make_jpeg(2)):
        camera_file.write_bytes(data)
        messages += wait_until(lambda: scan_batch(watcher))
    assert str(batch_service.load_batch(workspace, batch_id).watch_error) == messages[0]
    assert "truncated" in messages[0] and messages[1:] == ["now.jpg: Added."] * 2
    assert scan_batch(watcher) == []
    batch_service.remove_batch_photo(workspace, batch_id, 2)
    assert scan_batch(DirectoryWatcher(workspace)) == []  # as after a restart


def test_survey_lists_undiagnosed_leaves_and_escapes_text_in_reports(teaapp, tmp_path):
    leaf = Image.fromarray(make_scene(2, 6, "leaf").photo)
    distant = Image.new("RGB", (3000, 2250), (225, 225, 225))
    distant.paste(Image.fromarray(make_multi_leaf_image(2)).resize((200, 200)), (900, 1200))
    photos = {
        "blurred": leaf.filter(ImageFilter.GaussianBlur(14)),
        "dark": leaf.point(lambda level: level // 6),
        "far away": distant,
    }
    for name, image in photos.items():
        write_file(tmp_path / "in" / f"={name}.jpg", encode_test_image(image))
    write_file(tmp_path / "in" / "broken.jpg", b"no photo")
    plot = "=1+1 <b>东坡"
    picked_options = ("--sampling", "picked", "--day", "2026-05-04")
    result = teaapp("survey", "add", plot, tmp_path / "in", *picked_options, status=1)
    assert "broken.jpg" in result.stderr and "no incidence" in result.stdout
    for name in photos:
        assert any(name in line.partition(".jpg. ")[2] for line in result.stdout.splitlines())

    teaapp("survey", "add", plot, tmp_path / "in" / "=dark.jpg", *picked_options)
    teaapp("survey", "add", plot, tmp_path / "in" / "broken.jpg", *picked_options[:2], status=1)
    fields = json.loads(teaapp("survey", "show", plot, "--json").stdout)
    assert (fields["leaves"], len(fields["unsure"]), fields["incidence"]) == (3, 3, None)
    for name in ("out.csv", "out.html"):
        teaapp("survey", "report", plot, tmp_path / name)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert (row["plot"], row["files"]) == (f"'{plot}", "'=blurred.jpg")
    assert "<b>东坡" not in (tmp_path / "out.html").read_text("utf-8")


def test_survey_over_the_photo_limit_is_rejected_before_any_write(teaapp, workspace, tmp_path):
    for index in range(501):
        write_file(tmp_path / "in" / f"{index}.jpg", b"x")
    result = teaapp("survey", "add", "plot", tmp_path / "in", "--sampling", "random", status=1)
    assert "at most 500" in result.stderr and not workspace.exists()


@pytest.fixture
def set_timezone():
    def apply_timezone(zone):
        patch.setenv("TZ", zone)
        tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield apply_timezone
    tzset()


def test_naive_times_use_the_batch_timezone_and_not_the_system_one(teaapp, set_timezone):
    set_timezone("CST-8")
    teaapp("batch", "start", "night", "--at", "2026-05-04T18:00")
    set_timezone("UTC0")
    teaapp("batch", "log", "night", "shake", "--at", "2026-05-04T18:05")
    teaapp("batch", "mark", "night", "4", "--at", "2026-05-05T01:00")
    assert "18:05  shake" in teaapp("batch", "entries", "night").stdout
    shown = teaapp("batch", "show", "night", "--at", "2026-05-05T01:10").stdout
    assert "Stage 4 at 2026-05-05 01:10" in shown
    teaapp("batch", "end", "night", "--at", "2026-05-05T06:00")
    assert "at 2026-05-05 06:00" in teaapp("batch", "show", "night").stdout


def test_log_entries_can_be_moved_removed_and_restored(teaapp):
    def list_entries():
        return [line[17:] for line in teaapp("batch", "entries", "night").stdout.splitlines()]

    teaapp("batch", "start", "night", "--at", "2026-05-04T18:00")
    for command, value, clock in [
        ("log", "shake", "18:00"),
        ("log", "shake", "18:53"),
        ("mark", "3", "22:00"),
        ("log", "rest", "18:03"),
        ("mark", "2", "19:00"),
    ]:
        teaapp("batch", command, "night", value, "--at", f"2026-05-04T{clock}")
    teaapp("batch", "move", "night", 4, "--at", "2026-05-04T18:04")
    teaapp("batch", "remove", "night", 2)
    assert list_entries()[1:4] == ["18:04  rest", "18:53  shake  (removed)", "19:00  stage 2"]
    teaapp("batch", "restore", "night", 2)
    assert list_entries()[2] == "18:53  shake"
    assert "no entry 9" in teaapp("batch", "remove", "night", 9, status=1).stderr
