"""The names of the architectures that a task can use. This module does not import torch."""

from itertools import combinations

ITERATIONVIT = "iterationvit"
ITERATIONVIT_8 = "iterationvit-8"  # the paper's "patch 8"
_TGSR_MODIFICATIONS = ("residual", "gelu", "ica")
ARCHITECTURES = (
    "tgsr",
    ITERATIONVIT,
    ITERATIONVIT_8,
    # The rows of T-GSR's ablation (Table 5), such as "mobilenetv3+residual+gelu".
    *(
        "+".join(["mobilenetv3", *enabled])
        for count in range(3)
        for enabled in combinations(_TGSR_MODIFICATIONS, count)
    ),
)


def is_transformer(arch: str) -> bool:
    """Return whether `arch` names a variant of IterationVIT."""
    return arch in (ITERATIONVIT, ITERATIONVIT_8)
