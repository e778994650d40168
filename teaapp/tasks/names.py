"""Display titles, validation and spelling normalization for task and class names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from teaapp.i18n.messages import UserError
from teaapp.i18n.translation import LANGUAGES, translate_message
from teaapp.task_spec import get_task_spec

MAX_NAME_LENGTH = 60  # characters


def get_task_title(task_name: str, language: str) -> str:
    """Return the task's translated title, or its name if it has none."""
    title = get_task_spec(task_name).title
    return translate_message(title, language) if title else task_name


def get_class_title(task_name: str, name: str, language: str) -> str:
    """Return the translated title of the class `name`, or `name` if it has none."""
    title = get_task_spec(task_name).class_titles.get(name)
    return translate_message(title, language) if title else name


def normalize_spelling(name: str) -> str:
    """Return a key that equates "Gray Blight" with "gray_blight", and "01" with "1.0"."""
    key = re.sub("['\u2019]", "", unicodedata.normalize("NFKC", name).casefold().strip())
    key = re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", key)
    integer_match = re.fullmatch(r"(\d+)([.,]0+)?", key)
    return (integer_match[1].lstrip("0") or "0") if integer_match else key


def build_class_spellings(
    task_name: str, classes: Sequence[str], aliases: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Map the `normalize_spelling` key of each class's name, titles and aliases to the class."""
    classes_by_name = {
        alias: target for alias, target in (aliases or {}).items() if target in classes
    }
    classes_by_name |= {name: name for name in classes}
    spellings = [(sanitize_filename(name), name) for name in classes_by_name]
    for name in classes_by_name:
        titles = [get_class_title(task_name, name, language) for language in LANGUAGES]
        # The Chinese names of tea's diseases are often given without the word for tea.
        spellings += [(re.sub("^茶(?=...)", "", title), name) for title in titles if title != name]
        spellings += [(title, name) for title in titles]
    spellings += [(name, name) for name in classes_by_name]
    return {normalize_spelling(spelling): classes_by_name[name] for spelling, name in spellings}


def sanitize_filename(text: str) -> str:
    """Convert `text` to one path component that is not hidden and is valid on Windows."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$', "_", text) or "_"
    is_reserved = re.fullmatch(
        r"(con|prn|aux|nul|com\d|lpt\d|__macosx)(\..*)?", name, re.IGNORECASE
    )
    return f"_{name}" if is_reserved else name


def validate_labeller(text: str) -> str:
    """Return `validate_name(text)`, or an empty string if `text` is blank."""
    return text.strip() and validate_name(text)


def validate_name(text: str) -> str:
    """Return `text` in NFC with whitespace collapsed. Raise `UserError` if it is no valid name."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise UserError("A name needs 1 to %(limit)s printable characters.", limit=MAX_NAME_LENGTH)
    return name


def parse_name_list(text: str) -> list[str]:
    """Split `text` into validated names at newlines, and at Latin and Chinese commas."""
    return [validate_name(name) for name in re.split("[,，、\n]", text) if name.strip()]


def natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that puts IMG_9 before IMG_10."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
