"""Classifies photos of tea leaves, explains its predictions, and learns from corrections."""

import os

__version__ = "0.5.0"

# numpy, scipy and OpenCV each bring an OpenBLAS, whose idle threads spin and starve the others: a
# head fit takes ten times as long. OpenBLAS reads this variable when it is first loaded.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# These libraries send telemetry by default, and read the variables when they are imported. Every
# teaapp process imports this module before them.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", GRADIO_ANALYTICS_ENABLED="False"
)
