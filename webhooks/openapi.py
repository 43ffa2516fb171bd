"""Adds to the OpenAPI document what every route of the API has in common."""

from http import HTTPStatus
from typing import Any

from hitl.schemas.resources import Problem

from .api.routing import PREFIX
from .problems import MEDIA_TYPE, STATUSES


def complete(spec: Any) -> Any:
    components = spec.setdefault("components", {})
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    components["schemas"]["Problem"] = Problem.model_json_schema(mode="serialization")
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    problems = {
        str(status): {"description": HTTPStatus(status).phrase, "content": content}
        for status in STATUSES.values()
    }
    for path, operations in spec["paths"].items():
        for operation in operations.values():
            if path.startswith(PREFIX):
                operation["security"] = [{"token": []}]
            operation["responses"] = problems | operation["responses"]
    return spec
