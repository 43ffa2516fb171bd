"""Builds the JSON Schema for editors, which `scripts/reference` writes to policy.schema.json."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from hitl.policy.spec import PolicySpec


class _TomlSchemaGenerator(GenerateJsonSchema):
    """Leaves out null, which TOML lacks, and defaults, whose parsed form nobody would type."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)
        if "description" in generated:  # An editor would show a docstring's line breaks.
            generated["description"] = " ".join(generated["description"].split())
        return generated

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    default_schema = nullable_schema

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = PolicySpec.model_json_schema(schema_generator=_TomlSchemaGenerator)
    return {"$schema": _TomlSchemaGenerator.schema_dialect, **schema}
