"""`python -m benchmarks DATA [PART...]` prints the table in docs/performance.md."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.timing import BenchmarkContext

PARTS = ("endpoint", "heatmaps", "commands", "field", "bulk", "large_task", "training")

if __name__ == "__main__":
    print("| Work | teaapp | Baselines |\n|---|---|---|")
    for part in sys.argv[2:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch_directory:
            context = BenchmarkContext(Path(sys.argv[1]), Path(scratch_directory))
            context.create_workspace_directory()
            import_module(f"benchmarks.{part}").run_benchmark(context)
