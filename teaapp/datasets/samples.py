"""Sample photos of diseased leaves, downloaded on request and verified by SHA-256."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pooch

from teaapp.datasets.csv_io import read_csv
from teaapp.i18n.messages import UserError
from teaapp.paths import ASSET_DIRECTORY
from teaapp.settings import Settings

TIMEOUT_SECONDS = 8  # between two reads
TOTAL_TIMEOUT_SECONDS = 30  # for one file, from a server that keeps sending


async def _stream_to_file(url: str, output_path: Path) -> None:
    async with (
        asyncio.timeout(TOTAL_TIMEOUT_SECONDS),
        httpx.AsyncClient(timeout=TIMEOUT_SECONDS, follow_redirects=True) as client,
        client.stream("GET", url) as response,
    ):
        with output_path.open("wb") as file:
            async for chunk in response.raise_for_status().aiter_bytes():
                file.write(chunk)


def _download_file(url: str, output_path: str, _: object) -> None:
    """Download for pooch, whose default downloader has no total timeout."""
    asyncio.run(_stream_to_file(url, Path(output_path)))


def download_sample_photos(cache_directory: Path) -> dict[str, Path]:
    """Return the photos that could be downloaded, by published label. They are cached."""
    table_path = Settings().example_links or ASSET_DIRECTORY / "real_leaves.csv"
    rows = [row for _, row in read_csv(table_path, ("label", "url", "sha256"), ())]
    pooch.get_logger().setLevel("WARNING")
    cache_directory.mkdir(parents=True, exist_ok=True)

    def fetch_photo(row: dict[str, str]) -> Path | None:
        sha256 = row["sha256"]
        try:
            return Path(
                pooch.retrieve(
                    row["url"], sha256, sha256, cache_directory, downloader=_download_file
                )
            )
        except (OSError, httpx.HTTPError, httpx.InvalidURL, ValueError):
            return None  # pooch raises `ValueError` for a wrong hash

    with ThreadPoolExecutor(8) as pool:
        paths = zip(rows, pool.map(fetch_photo, rows), strict=True)
        paths_by_label = {row["label"]: path for row, path in paths if path}
    if not paths_by_label:
        raise UserError(
            "The example leaves could not be downloaded. The app seems to be offline, or they "
            "have moved. Your own photos need no internet."
        )
    return paths_by_label
