"""Rendering Jinja templates in the reader's language. Every value is escaped."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from teaapp.i18n.messages import Message
from teaapp.i18n.translation import translate_message
from teaapp.task_spec import get_task_spec
from teaapp.tasks.names import get_class_title, get_task_title


@dataclass(frozen=True)
class Renderer:
    """Renders for one language and task. Templates get `task_name`, `spec` and `class_title`."""

    template_packages: ClassVar[tuple[str, ...]] = ("teaapp.reports",)

    language: str
    task_name: str

    def render(self, template_name: str, /, **values: Any) -> str:
        environment = _create_environment(self.language, self.template_packages)
        return environment.get_template(f"{template_name}.html").render(
            values,
            task_name=self.task_name,
            spec=get_task_spec(self.task_name),
            class_title=self.get_class_title,
        )

    def translate(self, message: Message) -> str:
        return translate_message(message, self.language)

    def get_class_title(self, class_name: str) -> str:
        return get_class_title(self.task_name, class_name, self.language)


@cache
def _create_environment(language: str, packages: tuple[str, ...]) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        language=language,
        zip=zip,
        _=lambda text, **values: translate_message(Message(text, values), language),
        translate=partial(translate_message, language=language),
        task_title=partial(get_task_title, language=language),
    )
    environment.filters["percent"] = format_percent
    return environment


def format_percent(fraction: float) -> str:
    """Format `fraction`, from 0 to 1, without rounding a value in between to 0% or 100%."""
    if 0.99 < fraction < 1:
        return ">99%"
    if 0 < fraction < 0.001:
        return "<0.1%"
    return f"{fraction:.1%}" if 0 < fraction < 0.1 else f"{fraction:.0%}"
