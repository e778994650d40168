"""The web app: one page, and the `/predict` endpoint."""

from teaapp.web.gradio_stubs import disable_stub_generation

disable_stub_generation()
