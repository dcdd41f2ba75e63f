"""Annotated types of the settings, which coerce the values of YAML files and `--config`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field


def _as_text(value: Any) -> Any:
    """YAML turns 1, 2025 and yes into numbers and booleans, where a user means the text."""
    return str(value).strip() if isinstance(value, str | int | float) else value


def _as_lowercase(value: Any) -> Any:
    return _as_text(value).lower() if isinstance(value, str | int | float) else value


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _as_name_list(value: Any) -> Any:
    names = value.split(",") if isinstance(value, str) else _as_list(value)
    return list(dict.fromkeys(str(name).strip().lower() for name in names))


def _parse_null(value: Any) -> Any:
    """Nested --config values arrive as text."""
    return None if isinstance(value, str) and value.strip().lower() in ("null", "none") else value


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise ValueError("use letters, digits, - and _ for this name")
    return name


def _check_path(text: Any) -> Any:
    if isinstance(text, str) and re.search(r"[\x00-\x1f\x85\u2028\u2029]", text):
        raise ValueError("in double quotes, YAML reads a backslash as an escape. Write / instead")
    if isinstance(text, str) and (drive := re.match(r"([A-Za-z]):[\\/]", text)) and os.name != "nt":
        posix_path = f"/mnt/{drive[1].lower()}/" + text[3:].replace("\\", "/")
        raise ValueError(f"this is a Windows path. In WSL, write {posix_path}")
    return text


class _OneOrManySchema:
    """Extends the JSON schema of a list to accept a single element, or null."""

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        array = handler(schema)
        return {"anyOf": [array, array["items"], {"type": "null"}]}


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
type Lowercase[T] = Annotated[T, BeforeValidator(_as_lowercase)]
Name = Annotated[Lowercase[str], AfterValidator(_check_name)]
Names = Annotated[
    list[Name], BeforeValidator(_as_name_list, json_schema_input_type=list[str] | str | None)
]
type OneOrMany[T] = Annotated[list[T], BeforeValidator(_as_list), _OneOrManySchema]
type Nullable[T] = Annotated[T | None, BeforeValidator(_parse_null)]
PathText = Annotated[Text, BeforeValidator(_check_path)]
ExpandedPath = Annotated[
    Path, BeforeValidator(_as_text), BeforeValidator(_check_path), AfterValidator(Path.expanduser)
]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0.1, le=10)]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, protected_namespaces=(), defer_build=True
    )
