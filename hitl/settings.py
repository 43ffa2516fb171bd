"""What the environment and the `.env` file say."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from dotenv import load_dotenv
from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from hitl.errors import ConfigError

Seconds = Annotated[float, Field(gt=0, le=3600)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_ignore_empty=True, str_strip_whitespace=True, frozen=True)

    database_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False)
    port: int = Field(8000, ge=1, le=65535)

    hitl_app: str | None = None
    hitl_policy: Path = Path("policy.toml")
    hitl_public_url: str | None = None
    hitl_sweep_seconds: Seconds = 5
    hitl_lease_seconds: Seconds = 30
    hitl_requests_per_minute: int = Field(12_000, gt=0)
    hitl_url: str | None = None
    hitl_token: SecretStr | None = None

    slack_bot_token: SecretStr | None = None
    slack_signing_secret: SecretStr | None = None
    slack_api_url: str = "https://slack.com/api/"

    @classmethod
    def load(cls) -> Self:
        """Reads `.env` into the environment too, where the Anthropic SDK and tools look."""
        try:
            load_dotenv(Path(".env"), encoding="utf-8-sig")
            return cls()
        except UnicodeDecodeError:
            raise ConfigError(".env is not UTF-8 text. Save it as UTF-8.") from None
        except ValidationError as error:
            problems = (f"{str(each['loc'][0]).upper()}: {each['msg']}." for each in error.errors())
            raise ConfigError(" ".join(problems)) from None

    @property
    def lease(self) -> timedelta:
        return timedelta(seconds=self.hitl_lease_seconds)

    @property
    def sweep(self) -> timedelta:
        return timedelta(seconds=self.hitl_sweep_seconds)

    def require_database_url(self) -> str:
        return _require("DATABASE_URL", self.database_url, "postgresql://user:password@host/name")

    def require_redis_url(self) -> str:
        return _require("REDIS_URL", self.redis_url, "redis://host:6379/0")


def _require(name: str, value: str | None, example: str) -> str:
    if not value:
        raise ConfigError(
            f"{name} is not set. Set it like {example}, or run `hitl dev`, "
            "which brings its own servers."
        )
    return value
