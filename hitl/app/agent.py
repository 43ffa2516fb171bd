from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt

from hitl.schemas.requests import Id

DEFAULT_MODEL = "claude-sonnet-5-6"


class Agent(BaseModel):
    """Everything that shapes a request to the model. Each workflow pins it at its start."""

    model_config = ConfigDict(frozen=True, str_min_length=1)

    name: Id
    model: str
    system: str | None
    tools: list[dict[str, Any]]
    max_turns: PositiveInt
    max_tokens: PositiveInt
    token_budget: PositiveInt | None
    batch: bool = False

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.tools]
