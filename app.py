"""The web app, as Hugging Face Spaces starts it. The same as `teaapp serve`."""

import os
import sys

from teaapp.cli.main import main

if __name__ == "__main__":
    if os.environ.get("SPACES_ZERO_GPU"):
        # Such a Space starts only if this comes before torch, and some function asks for a GPU.
        import spaces

        spaces.GPU(lambda: None)
    main(["serve", *sys.argv[1:]])
