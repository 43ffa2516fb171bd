"""The policy's JSON Schema, for editors. `scripts/reference` writes it to policy.schema.json."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from hitl.policy.spec import PolicySpec


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and the defaults are normalised values that nobody would type."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)
        if "description" in generated:  # An editor would show a docstring's line breaks.
            generated["description"] = " ".join(generated["description"].split())
        return generated

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = PolicySpec.model_json_schema(schema_generator=_ForToml)
    return {"$schema": _ForToml.schema_dialect, **schema}
