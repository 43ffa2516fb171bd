"""Where a command finds its servers: the environment, then `.env`, then a running `hitl dev`."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from hitl.errors import ConfigError
from hitl.settings import Settings

DEV_FILE = Path(".hitl/dev.json")


class DevTokens(BaseModel):
    agent: str
    admin: str
    reviewers: dict[str, str]


class DevFile(BaseModel):
    """What `hitl dev` leaves in the working directory while it runs."""

    env: dict[str, str]
    tokens: DevTokens


def read_dev_file() -> DevFile | None:
    try:
        return DevFile.model_validate_json(DEV_FILE.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        raise ConfigError(
            f"{DEV_FILE} cannot be read. Delete it, and restart `hitl dev`."
        ) from None


def load_settings() -> Settings:
    """Takes all of `hitl dev`'s settings or none, so as never to pair it with another database."""
    settings = Settings.load()
    dev = read_dev_file()
    if dev is None or settings.database_url not in (None, dev.env.get("DATABASE_URL")):
        return settings
    os.environ.update({name: value for name, value in dev.env.items() if not os.getenv(name)})
    return Settings.load()
