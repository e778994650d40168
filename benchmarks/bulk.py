"""Import, export, backup and restore of many photos."""

import shutil

from benchmarks.timing import (
    BASELINE_ARGUMENTS,
    LARGE_PHOTO_SIZE,
    SMALL_PHOTO_SIZE,
    TEAAPP_ARGUMENTS,
    BenchmarkContext,
    ProcessResult,
    print_result_row,
    run_python_process,
    time_command,
)


def time_round_trip(
    context: BenchmarkContext, size: str, count: int
) -> tuple[dict[str, ProcessResult], float]:
    """Return each command's result, and the baseline's seconds."""
    dataset_directory, output_directory = (
        context.create_dataset_directory(size, count),
        context.scratch_directory / "out",
    )
    output_directory.mkdir()
    copy_seconds = time_command(
        *BASELINE_ARGUMENTS, "copy", dataset_directory, output_directory / "plain"
    )
    context.create_workspace_directory()
    steps = {
        "import": ("--task", "disease", dataset_directory),
        "export": ("--task", "disease", output_directory / "export"),
        "backup": (output_directory / "backup.zip",),
        "doctor": (),
    }
    results = {
        name: run_python_process(*TEAAPP_ARGUMENTS, name, *arguments)
        for name, arguments in steps.items()
    }
    context.create_workspace_directory()
    results["restore"] = run_python_process(
        *TEAAPP_ARGUMENTS, "restore", output_directory / "backup.zip"
    )
    shutil.rmtree(output_directory)
    return results, copy_seconds


def run_benchmark(context: BenchmarkContext) -> None:
    small_results, _ = time_round_trip(context, SMALL_PHOTO_SIZE, 1_000)
    for size, count in ((SMALL_PHOTO_SIZE, 10_000), (LARGE_PHOTO_SIZE, 300)):
        results, copy_seconds = time_round_trip(context, size, count)
        for name, result in results.items():
            comparison = (
                f" ({small_results[name].peak_megabytes} for a tenth)"
                if size == SMALL_PHOTO_SIZE
                else ""
            )
            print_result_row(
                f"`{name}`, {count:,} of {size}",
                result.elapsed_seconds,
                f"{result.peak_megabytes} MB{comparison}",
                copy=copy_seconds,
            )
