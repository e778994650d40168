"""`python -m benchmarks.learning DATA HOME [PART]...` prints the table in docs/learning.md.

HOME is a scratch data directory. A second run with the same one reuses the cached features.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.learning import batches, garden, labels, stages
from benchmarks.quality.figures import Row
from teaapp.storage.workspace import Workspace

PARTS: dict[str, Callable[[Workspace, Path], Iterator[Row]]] = {
    "stages": stages.measure_head_accuracy,
    "stages-full": stages.measure_fine_tuned_accuracy,
    "batches": batches.measure_batch_tracking,
    "useful": labels.measure_active_learning,
    "flips": labels.measure_label_error_recall,
    "garden": garden.measure_adaptation,
    "garden-mixed": partial(garden.measure_adaptation, disjoint_groups=False),
    "garden-full": partial(garden.measure_adaptation, full=True),
}

if __name__ == "__main__":
    data_directory, workspace_directory, *part_names = sys.argv[1:]
    print("| What | Measured |\n|---|---|")
    for part in part_names or PARTS:
        for title, value in PARTS[part](Workspace(Path(workspace_directory)), Path(data_directory)):
            print(f"| {title} | {value} |", flush=True)
