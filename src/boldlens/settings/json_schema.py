"""The JSON schema of a settings file. `python -m boldlens.settings.json_schema` writes it."""

from typing import Any

from boldlens.io import PROJECT_ROOT
from boldlens.io.files import write_json
from boldlens.io.text import read_package_yaml
from boldlens.settings.schema import Settings


def build_json_schema() -> dict[str, Any]:
    """Derive the schema from `Settings`, with the defaults of config.yaml.

    A settings file overrides those defaults, so a key that has a default is not required.
    """
    schema = Settings.model_json_schema()
    _add_defaults(schema, read_package_yaml(PROJECT_ROOT / "config.yaml"), schema["$defs"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def _add_defaults(
    section: dict[str, Any], defaults: dict[str, Any], definitions: dict[str, Any]
) -> None:
    section.pop("required", None)
    for key, field in section["properties"].items():
        target = definitions.get(field.get("$ref", "").removeprefix("#/$defs/"), {})
        if "properties" in target:
            _add_defaults(target, defaults[key], definitions)
        elif defaults.get(key) is None:
            section["properties"][key] = {"anyOf": [field, {"type": "null"}], "default": None}
        else:
            field["default"] = defaults[key]


if __name__ == "__main__":
    write_json(PROJECT_ROOT / "config.schema.json", build_json_schema())
