"""Opening the page in the user's browser."""

import os
import sys
import threading
import webbrowser


def can_open_browser() -> bool:
    """Whether a person started the app at a desktop. A text browser would take the terminal."""
    has_desktop = sys.platform in ("darwin", "win32") or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    )
    return has_desktop and sys.stdout.isatty()


def open_browser(url: str) -> None:
    """Return at once, though `webbrowser` waits for some browsers to exit."""
    threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
