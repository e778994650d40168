"""Messages in the reader's language, from the gettext catalogues in `locale/`."""

from functools import cache
from pathlib import Path

from babel.messages.pofile import read_po

from teaapp.i18n.messages import Message

LANGUAGES = {"en": "English", "zh": "中文"}
_LOCALE_DIRECTORY = Path(__file__).parent / "locale"


@cache
def load_catalog(language: str) -> dict[str, str]:
    """Map English texts to `language`. It parses the .po file, so a checkout needs no build."""
    if language == "en":
        return {}
    with (_LOCALE_DIRECTORY / f"{language}.po").open("rb") as file:
        return {str(entry.id): str(entry.string) for entry in read_po(file) if entry.id}


def translate_message(message: Message, language: str) -> str:
    """Format `message` and its nested messages in `language`, falling back to English."""
    values = {
        name: translate_message(value, language) if isinstance(value, Message) else value
        for name, value in message.values.items()
    }
    return (load_catalog(language).get(message.text) or message.text) % values
