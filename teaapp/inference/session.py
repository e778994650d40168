"""Running a graph on ONNX Runtime, which keeps torch out of the serving process."""

from collections.abc import Iterable

import numpy as np
import onnxruntime

from teaapp.allocator import is_out_of_memory, trim_heap
from teaapp.array_types import FloatArray, ImageArray


class MissingWeightsError(ValueError):
    """The graph refers to a tensor that is absent, or of another shape."""


class OnnxSession:
    """An ONNX graph with its weights. It is stateless between calls, so threads can share it."""

    def __init__(self, graph: bytes, weights: Iterable[tuple[str, FloatArray]]) -> None:
        options = onnxruntime.SessionOptions()
        # Spinning idle threads would take CPU time from the next session and from OpenCV.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False  # an arena retains each session's peak allocation
        options.log_severity_level = 4  # errors are also raised as exceptions
        initializers = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(weight.astype(np.float32))
            for name, weight in weights
        }
        options.add_external_initializers(list(initializers), list(initializers.values()))
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions have no common base
            if is_out_of_memory(error):
                raise
            raise MissingWeightsError(f"weights do not fit the graph: {error}") from error
        initializers.clear()  # the session has copied them
        trim_heap()

    def __call__(self, image: ImageArray) -> list[FloatArray]:
        """Run the graph on one RGB image, and return its outputs without the batch axis."""
        batch = np.ascontiguousarray(image.transpose(2, 0, 1)[None], dtype=np.float32)
        return [output[0] for output in self._session.run(None, {"pictures": batch})]
