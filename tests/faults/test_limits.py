"""Past a limit the refusal is quick, and just inside one the cost is bounded."""

import io
import json
import re
import struct
import subprocess
import sys
import time
import zipfile
import zlib

import pytest
from PIL import Image

from teaapp.datasets.csv_io import MAX_TABLE_ROWS
from teaapp.datasets.zip_io import MAX_ZIP_ENTRIES
from teaapp.tasks.names import normalize_spelling
from teaapp.vision.decoding import MAX_PHOTO_BYTES
from teaapp.vision.exif import strip_gps_metadata
from tests.photos import encode_test_image, make_noise_photo, write_file
from tests.processes import REPOSITORY_ROOT, start_server
from tests.web.client import ApiClient
from tests.web.routes import API_ROUTES

resource = pytest.importorskip("resource")


def run_with_limits(*arguments, megabytes=1200, seconds=20):
    """Run a command with limits on its memory and processor time."""

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 10**6,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)

    command = [sys.executable, "-m", "teaapp", *map(str, arguments)]
    result = subprocess.run(
        command, cwd=REPOSITORY_ROOT, preexec_fn=set_limits, capture_output=True, text=True
    )
    assert "Traceback" not in result.stderr
    return result


def make_png_with_header_size(width, height):
    """Return a small PNG whose header claims `width` by `height` pixels."""
    data = bytearray(make_noise_photo(0, image_format="PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def make_zip(entries):
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        for name, data in entries:
            archive.writestr(name, data)
    return file.getvalue()


HEADER = b"file_name,label\n"
OVERSIZED_FILES = {
    "bytes.jpg": (lambda: bytes(MAX_PHOTO_BYTES + 1), "60 MB"),
    "pixels.png": (lambda: make_png_with_header_size(60_000, 60_000), "210 megapixels"),
    "bomb.zip": (lambda: make_zip((f"a/{n}.jpg", bytes(10**7)) for n in range(30)), "too large"),
    "entries.zip": (
        lambda: make_zip((str(n), b"") for n in range(MAX_ZIP_ENTRIES + 1)),
        "too large",
    ),
    "rows.csv": (lambda: HEADER + b"a,1\n" * 20_000_000, f"over {MAX_TABLE_ROWS} rows"),
    "size.csv": (lambda: HEADER + bytes(10**8), "over 100 MB"),
    "cell.csv": (lambda: HEADER + b"a," + b"0" * 10**7, "field limit"),
    "rows.jsonl": (lambda: b'{"label":1}\n' * 5_000_000, f"over {MAX_TABLE_ROWS} rows"),
    "deep.jsonl": (lambda: b"[" * 10**6, "not a JSON object"),
    "deep.json": (lambda: b"[" * 10**6, "not a list"),
    "tasks.json": (
        lambda: b"[" + b'{"data":{}},' * 8_000_000 + b"{}]",
        f"over {MAX_TABLE_ROWS} rows",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_past_a_limit_a_file_is_refused_in_little_time_and_memory(tmp_path, name):
    make_bytes, message = OVERSIZED_FILES[name]
    path = write_file(tmp_path / "in" / name, make_bytes())
    photo = ["--unlabelled"] * (path.suffix in (".jpg", ".png"))
    result = run_with_limits("import", "--task", "stage", path, *photo)
    assert result.returncode == 1 and message in result.stderr
    path.unlink()


@pytest.mark.parametrize(
    ("image_format", "mode", "megabytes"), [("JPEG", "RGB", 1200), ("PNG", "RGBA", 2400)]
)
def test_a_photo_of_ten_times_the_usual_pixels_is_read(tmp_path, image_format, mode, megabytes):
    data = encode_test_image(
        Image.new(mode, (13_200, 9_900), "green"), image_format, compress_level=1
    )
    for name in "ab":
        write_file(tmp_path / "in" / f"{name}.{image_format}", data)
    result = run_with_limits(
        "predict", "--task", "disease", tmp_path / "in", "--json", megabytes=megabytes
    )
    assert result.returncode == 0 and len(result.stdout.splitlines()) == 2
    result = run_with_limits(
        "masks", tmp_path / "in" / f"a.{image_format}", "--paper", "--out", tmp_path / "out"
    )
    assert "65 megapixels" in result.stderr


@pytest.mark.parametrize(
    "trailer",
    [
        b":GPS" * 10**5,
        b":" + b"GPS" * 10**5,
        b"II*\0\x08\0\0\0\xff\xff" * 10**5,
        b"+12." + b"1" * 10**6,
    ],
)
def test_no_trailer_stalls_an_export(trailer):
    start = time.process_time()
    assert Image.open(io.BytesIO(strip_gps_metadata(make_noise_photo(0) + trailer))).size == (
        32,
        24,
    )
    assert normalize_spelling("0" * 10**6 + "x").endswith("x")
    assert time.process_time() - start < 10  # quadratic work would take hours


def test_the_page_refuses_too_much_text_and_too_many_photos(workspace):
    with start_server(workspace.directory) as (_, address), ApiClient(address) as client:
        for path, body in {
            "tasks": {"name": "x" * 10**5, "classes": "a,b", "ordered": False},
            "labels": {"photo_ids": list(range(801))},
            "read/tile": {"path": "x" * 10**6, "name": "a.jpg"},
        }.items():
            response = client.call("POST", path, json=body)
            assert response.status_code in (413, 422) and "too much" in response.json()["error"]
        for position in ("first", 2**70, None):
            body = {"name": "healthy", "position": position}
            assert client.call("PUT", "classes/position", "disease", json=body).is_client_error
        for method, template in API_ROUTES:
            if "_id}" in template:
                response = client.call(method, re.sub(r"\{\w+\}", str(2**70), template))
                assert response.is_client_error and response.json()["error"], template


@pytest.mark.parametrize(
    "name", ["../a.jpg", "/a.jpg", "x/../../a.jpg", "..\\a.jpg", "C:a.jpg", "x/C:../a.jpg"]
)
def test_no_path_in_a_zip_or_a_table_reaches_outside(teaapp, workspace, tmp_path, name):
    secret = write_file(tmp_path / "a.jpg", make_noise_photo(0))
    tasks = [{"data": {"image": f"/data/local-files/?d={name}"}}]
    for file, data in {
        "a.zip": make_zip([(name, make_noise_photo(1))]),
        "a.csv": HEADER + f"{name},1".encode(),
        "a.json": json.dumps(tasks).encode(),
    }.items():
        teaapp("import", "--task", "stage", write_file(tmp_path / "in" / file, data), status=1)
    assert not workspace.photo_directory.exists() and secret.read_bytes() == make_noise_photo(0)


def test_a_link_to_outside_is_refused_except_in_the_hubs_cache(teaapp, workspace, tmp_path):
    photo, table = write_file(tmp_path / "blobs" / "1", make_noise_photo(0)), HEADER + b"a.jpg,1"
    tasks_json = json.dumps([{"data": {"image": "a.jpg"}}]).encode()
    for path in (
        write_file(tmp_path / "in" / "a.csv", table),
        write_file(tmp_path / "in" / "a.json", tasks_json),
    ):
        (tmp_path / "in" / "a.jpg").unlink(missing_ok=True)
        (tmp_path / "in" / "a.jpg").symlink_to(photo)
        assert "link" in teaapp("import", "--task", "stage", path, status=1).stderr
    assert not workspace.photo_directory.exists()
    (tmp_path / "in" / "metadata.csv").symlink_to(write_file(tmp_path / "blobs" / "2", table))
    assert "Imported 1" in teaapp("import", "--task", "stage", tmp_path / "in").stdout
