"""What every part of the benchmark shares: photos, timers and the table's rows."""

import os
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

BASELINE_ARGUMENTS = ("-m", "benchmarks.baseline")
TEAAPP_ARGUMENTS = ("-m", "teaapp")
LARGE_PHOTO_SIZE, SMALL_PHOTO_SIZE = "13 MP", "256 px"


@dataclass(frozen=True)
class BenchmarkContext:
    data_directory: Path
    scratch_directory: Path

    def list_source_photos(self, size: str) -> list[Path]:
        directory = self.data_directory / (
            "full_size" if size == LARGE_PHOTO_SIZE else "disease/india"
        )
        return sorted(directory.rglob("*.jpg"), key=lambda path: path.stem[::-1])  # classes mixed

    def create_unique_photos(self, size: str, count: int) -> list[Path]:
        """Copy `count` photos into a new class directory, with a trailer that changes each hash."""
        directory = self.scratch_directory / secrets.token_hex(4) / "healthy"
        directory.mkdir(parents=True)
        for index, photo in enumerate(islice(cycle(self.list_source_photos(size)), count)):
            (directory / f"{index:05}.jpg").write_bytes(photo.read_bytes() + secrets.token_bytes(8))
        return sorted(directory.iterdir())

    def create_dataset_directory(self, size: str, count: int) -> Path:
        return self.create_unique_photos(size, count)[0].parents[1]

    def create_workspace_directory(self) -> Path:
        os.environ["TEAAPP_HOME"] = str(directory := self.scratch_directory / secrets.token_hex(4))
        return directory


class ProcessResult(NamedTuple):
    elapsed_seconds: float
    peak_megabytes: int
    stdout: str


def measure_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_python_process(*arguments: str | Path) -> ProcessResult:
    """Run Python with `arguments`, and measure its wall time and peak memory."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        stdout = b""
        while True:
            try:
                stdout = process.communicate(timeout=0.1)[0]
                break
            except subprocess.TimeoutExpired:
                peak = max(peak, read_memory_megabytes(process.pid, "VmHWM"))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return ProcessResult(time.perf_counter() - start, peak, stdout.decode())


def time_command(*arguments: str | Path, repeat_count: int = 1) -> float:
    return statistics.median(
        run_python_process(*arguments).elapsed_seconds for _ in range(repeat_count)
    )


def read_memory_megabytes(process_id: int, field: str = "VmRSS") -> int:
    """Return `field` of the process in /proc, in MB. VmHWM is the peak."""
    lines = Path(f"/proc/{process_id}/status").read_text("ascii").splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 // 10**6


def format_duration(seconds: float) -> str:
    return (
        f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.{2 if seconds < 10 else 1}f} s"
    )


def print_result_row(work: str, seconds: float, note: str = "", **baselines: float) -> None:
    comparisons = ", ".join(
        f"{name} {format_duration(baseline)} ({baseline / seconds:.1f}x)"
        for name, baseline in baselines.items()
    )
    print(
        f"| {work} | {format_duration(seconds)}{note and f'; {note}'} | {comparisons} |", flush=True
    )
