"""Loading the networks that every task uses, before a photo needs them."""

import threading
from contextlib import suppress

from teaapp.inference.extractors import get_imagenet_session
from teaapp.inference.leaf_segmenter import get_leaf_segmenter


def preload_networks() -> None:
    """Load the segmenter and the ImageNet network in a thread; ONNX Runtime releases the GIL."""

    def load_networks() -> None:
        with suppress(Exception):  # the thread that needs the network reports the failure
            get_leaf_segmenter()
            get_imagenet_session()

    threading.Thread(target=load_networks).start()
