"""Background training: submitting runs to the queue, and the worker that executes them."""
