"""Settings from the environment."""

from pathlib import Path

import platformdirs
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    """The `TEAAPP_*` environment variables, and the `SPACE_ID` that Hugging Face sets."""

    model_config = SettingsConfigDict(env_prefix="TEAAPP_", env_ignore_empty=True)

    home: Path = platformdirs.user_data_path("teaapp", appauthor=False)
    database_url: str | None = None  # postgresql://...; by default SQLite in the data directory
    admin_password: str | None = None  # on a Space, it turns the demo into a team's instance
    backup: str | None = None  # a directory, or hf://datasets/OWNER/NAME
    example_links: Path | None = None  # replaces assets/real_leaves.csv, such as for a mirror
    space: str | None = Field(default=None, validation_alias="SPACE_ID")
