import subprocess
import sys

import jsonschema
import pytest
import yaml
from pydantic import TypeAdapter

from boldlens.errors import UserError
from boldlens.io import PROJECT_ROOT
from boldlens.io.files import read_json
from boldlens.io.text import read_package_yaml
from boldlens.settings import ReadingSettings, Settings, load_settings
from boldlens.settings.json_schema import build_json_schema
from tests.builders import make_settings, write_table_tree


def test_demo_settings_apply_only_without_layout():
    demo, with_layout = load_settings({}), make_settings()
    assert (demo.layout, demo.windows.length) == ("simulated", 64)
    assert (with_layout.windows.length, with_layout.model_settings) == (None, {})


def test_overrides_merge_into_demo_settings():
    settings = load_settings({"simulation": {"effect": "0"}})
    assert settings.simulation.effect == 0
    assert settings.simulation.parcellations


def test_config_yaml_defines_every_default():
    keys = set(yaml.safe_load((PROJECT_ROOT / "config.yaml").read_text()))
    assert keys == set(Settings.model_fields) - {"listed_outcomes"}  # derived from `label`


@pytest.mark.parametrize(
    "path", sorted((PROJECT_ROOT / "studies").iterdir()), ids=lambda path: path.stem
)
def test_shipped_studies_are_valid(path):
    assert load_settings(yaml.safe_load(path.read_text())).study == path.stem


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"atlasses": ["glasser"]}, "`atlasses` is not a setting. Did you mean 'atlases'"),
        ({"Folds": 3}, "Did you mean 'folds'"),
        ({"training": {"epoch": 3}}, "`training.epoch` is not a setting. Did you mean 'epochs'"),
        ({"learning_rate": 3}, "Did you mean 'training.learning_rate'"),
        ({"folds": 1}, "`folds` cannot be 1"),
        ({"tr": 720}, "`tr` cannot be 720"),
        ({"study": None}, "`study` is not set"),
        ({"cleaning": {"band": [0.1, 0.01]}}, "lower frequency first"),
        ({"layout": None, "data_dir": "here"}, "`data_dir` is set, but `layout` is not"),
    ],
)
def test_invalid_setting_error_names_the_key(overrides, message):
    with pytest.raises(UserError, match=message):
        make_settings(**overrides)


def test_all_errors_are_reported_together():
    with pytest.raises(UserError, match="3 problems"):
        make_settings(fold=2, seed=-1, device="gpu")


def test_values_are_coerced_and_normalized():
    settings = make_settings(
        layout=" HCP ",
        atlases="Glasser, gordon",
        positive=1,
        device="CPU",
        training={"learning_rate": "1e-3", "patience": "null"},
    )
    assert (settings.layout, settings.atlases, settings.positive) == (
        "hcp",
        ["glasser", "gordon"],
        "1",
    )
    assert make_settings(positive="null").positive is None
    assert (settings.training.learning_rate, settings.training.patience) == (0.001, None)


def test_section_excludes_other_settings():
    settings = ReadingSettings(**TypeAdapter(ReadingSettings).dump_python(make_settings()))
    assert settings.cleaning.band == (0.008, None)
    with pytest.raises(AttributeError):
        _ = settings.seed


def test_json_schema_is_current_and_accepts_shipped_settings():
    schema = read_json(PROJECT_ROOT / "config.schema.json")
    assert schema == build_json_schema(), "run: python -m boldlens.settings.json_schema"
    for path in [PROJECT_ROOT / "config.yaml", *(PROJECT_ROOT / "studies").glob("*.yaml")]:
        jsonschema.validate(read_package_yaml(path), schema)
    jsonschema.validate({"models": "ridge", "positive": 1, "training": {"epochs": 3}}, schema)
    for invalid_settings in (
        {"fold": 3},
        {"folds": 1},
        {"training": {"epoch": 3}},
        {"device": "tpu"},
    ):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(invalid_settings, schema)


def test_snakefile_imports_no_large_library(tmp_path):
    write_table_tree(tmp_path / "data")
    code = """
import sys
from boldlens.settings import load_settings
from boldlens.workflow import execution, inventory, messages, provenance

settings = {"study": "s", "layout": "table", "data_dir": "data", "label": "sex", "positive": "F"}
inventory.build_inventory(load_settings(settings))
print(*sorted({"pandas", "torch", "matplotlib", "scipy", "sklearn"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() == []
