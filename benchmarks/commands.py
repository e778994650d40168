"""The command line, as whole processes."""

from benchmarks.timing import (
    BASELINE_ARGUMENTS,
    LARGE_PHOTO_SIZE,
    SMALL_PHOTO_SIZE,
    TEAAPP_ARGUMENTS,
    BenchmarkContext,
    print_result_row,
    run_python_process,
    time_command,
)

LARGE_DIRECTORY_PHOTO_COUNT = 500


def run_benchmark(context: BenchmarkContext) -> None:
    print_result_row("`teaapp --help`", time_command(*TEAAPP_ARGUMENTS, "--help", repeat_count=5))
    single_photo_directory = context.create_dataset_directory(LARGE_PHOTO_SIZE, 1)
    loader = time_command(*BASELINE_ARGUMENTS, "label", single_photo_directory, repeat_count=3)
    for task in ("disease", "stage"):
        seconds = time_command(
            *TEAAPP_ARGUMENTS, "predict", "--task", task, single_photo_directory, repeat_count=5
        )
        print_result_row(f"`predict`, {task}, 1 of {LARGE_PHOTO_SIZE}", seconds, loader=loader)
    for size in (LARGE_PHOTO_SIZE, SMALL_PHOTO_SIZE):
        small_directory, large_directory = (
            context.create_dataset_directory(size, LARGE_DIRECTORY_PHOTO_COUNT // 10),
            context.create_dataset_directory(size, LARGE_DIRECTORY_PHOTO_COUNT),
        )
        loader = time_command(*BASELINE_ARGUMENTS, "label", large_directory)
        for task in ("disease", "stage"):
            small_result, large_result = (
                run_python_process(*TEAAPP_ARGUMENTS, "predict", "--task", task, path)
                for path in (small_directory, large_directory)
            )
            memory = f"{large_result.peak_megabytes} MB ({small_result.peak_megabytes} for a tenth)"
            matched_seconds = time_command(*BASELINE_ARGUMENTS, "match", large_directory, task)
            print_result_row(
                f"`predict`, {task}, {LARGE_DIRECTORY_PHOTO_COUNT} of {size}",
                large_result.elapsed_seconds,
                memory,
                loader=loader,
                matched=matched_seconds,
            )
        seconds = time_command(
            *TEAAPP_ARGUMENTS, "survey", "add", size, large_directory, "--sampling", "random"
        )
        print_result_row(
            f"`survey add`, {LARGE_DIRECTORY_PHOTO_COUNT} of {size}", seconds, loader=loader
        )
