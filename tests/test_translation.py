import re
from pathlib import Path

import pytest
from babel.messages.extract import extract_from_dir

import teaapp
from teaapp.i18n.messages import Message
from teaapp.i18n.translation import LANGUAGES, load_catalog, translate_message

TRANSLATED_LANGUAGES = [language for language in LANGUAGES if language != "en"]


def extract_message_texts():
    extracted = extract_from_dir(
        Path(teaapp.__file__).parent,
        method_map=[("**.py", "python"), ("**.html", "jinja2.ext:babel_extract")],
        options_map={"**.html": {"silent": "false"}},
        keywords=dict.fromkeys(
            [
                "Message",
                "UserError",
                "CorruptModelError",
                "NotFoundError",
                "ConflictError",
                "ForbiddenError",
                "QuotaExceededError",
                "UploadNotFoundError",
                "_",
            ]
        )
        | {"define_message": (2,)},
    )
    return list(dict.fromkeys(text for _, _, text, _, _ in extracted))


@pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)
def test_catalog_has_exactly_the_messages_in_the_source(language):
    translated = {text for text, translation in load_catalog(language).items() if translation}
    assert translated == set(extract_message_texts())


@pytest.mark.parametrize("language", TRANSLATED_LANGUAGES)
def test_translations_have_the_format_fields_of_their_messages(language):
    def parse_fields(text):
        return sorted(re.findall(r"%\(\w+\)s|%.?", text))

    for text, translation in load_catalog(language).items():
        assert parse_fields(translation) == parse_fields(text), text


def test_nested_message_is_translated_and_file_name_is_not():
    message = Message("Its label is empty.").with_file_name("100%s <b>.jpg")
    assert translate_message(message, "en") == "100%s <b>.jpg: Its label is empty."
    assert translate_message(message, "zh") == "100%s <b>.jpg：标签为空。"
