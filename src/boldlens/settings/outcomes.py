"""The settings that define an outcome, and their form for a list of outcomes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from boldlens.errors import UserError, suggest_closest_name
from boldlens.io import limits
from boldlens.settings.values import Lowercase, Section, Text

type Kind = Lowercase[Literal["auto", "classes", "continuous"]]
type Classes = dict[Text, Text] | list[Text] | None


def _widen_schema(input_type: Any) -> BeforeValidator:
    """Declare in the JSON schema the forms that `split_label_list` accepts."""
    return BeforeValidator(lambda value: value, json_schema_input_type=input_type)


class OutcomeSettings(Section):
    """Which column is predicted, and how its values are read."""

    label: Annotated[Text, _widen_schema(Text | list[Text])]
    outcome: Annotated[Kind, _widen_schema(Kind | dict[str, Kind])]
    positive: Annotated[
        Text | None,
        BeforeValidator(lambda text: None if text == "null" else text),
        _widen_schema(Text | dict[str, Text] | None),
    ]
    classes: Annotated[Classes, _widen_schema(Classes | dict[str, Classes])]


def split_label_list(values: dict[str, Any]) -> dict[str, Any]:
    """If `label` is a list, move it to `listed_outcomes`, with the settings of each label.

    `outcome`, `positive` and `classes` may then be mappings from labels to values. A plain
    `positive` stays, and applies to each binary outcome that has that class.
    """
    if not isinstance(values.get("label"), list | tuple):
        return values
    labels = [str(label).strip() for label in values["label"]]
    limits.check_limit(len(labels), limits.MAX_OUTCOMES, "outcomes in `label`")
    if not all(labels) or not 0 < len(labels) == len({label.casefold() for label in labels}):
        raise UserError("`label` must list one or more different columns.")
    if values.get("trained"):
        raise UserError(
            "`label` cannot be a list with `trained`. Set `trained` to one outcome's directory, "
            "as results/<study>/outcomes/<label>."
        )
    defaults = {"outcome": "auto", "positive": None, "classes": None}
    shared = defaults | {
        key: values[key] for key in defaults if key in values and not isinstance(values[key], dict)
    }
    if shared["classes"]:
        raise UserError("`label` is a list, so set `classes` by label, as {diagnosis: [a, b]}.")
    outcomes = {label.casefold(): defaults | {"label": label} for label in labels}
    for key in defaults:
        for label, value in values[key].items() if isinstance(values.get(key), dict) else ():
            if str(label).casefold() not in outcomes:
                raise UserError(
                    f"`{key}` names '{label}', which is not in `label`. With a list of labels, its "
                    f"keys are labels. {suggest_closest_name(str(label), labels)}"
                )
            outcomes[str(label).casefold()][key] = value
    return values | shared | {"label": "", "listed_outcomes": list(outcomes.values())}
