"""The object through which the rules reach the settings, the inventory and the cache."""

import atexit
import copy
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from boldlens.cohort.discovery import resolve_data_directory
from boldlens.cohort.layouts import abide
from boldlens.cohort.outcome_lists import name_outcome_directory
from boldlens.io.files import compute_checksum, compute_digest, read_json, write_json
from boldlens.results.layout import LISTED_PREFIX, MAIN_OUTCOME
from boldlens.settings import Section, Settings, load_settings
from boldlens.settings.trained import locate_private_file, read_manifest
from boldlens.study.inputs import resolve_auto_atlases
from boldlens.workflow.cache import Cache, JobId, RuleFunction, make_job_id
from boldlens.workflow.exits import exit_on_user_error
from boldlens.workflow.inventory import Inventory, build_inventory
from boldlens.workflow.invocation import Invocation

# A cluster job parses the Snakefile again. This variable spares it a scan of the data directory.
_INVENTORY_VARIABLE = "BOLDLENS_INVENTORY"


class Study:
    """`declared` holds the settings as the user gave them, and `settings` with `auto` resolved.

    The data directory is scanned when a job first needs it, so not for `--lint` or `--list-rules`.
    `get_scope` returns the same object for one of a list of outcomes.
    """

    outcome = MAIN_OUTCOME

    def __init__(self, config: Mapping[str, Any], rules: Any, invocation: Invocation) -> None:
        with exit_on_user_error():
            self.declared = load_settings(config)
        self.invocation, self.results = invocation, str(self.declared.results)
        if re.search(r"[{}<>]", self.results):  # Snakemake would read a pattern, so it gets a link
            self.results = f".snakemake/boldlens/{compute_digest(self.declared.results.resolve())}"
        self._scopes = {MAIN_OUTCOME: self}
        self.cache = Cache(self.results, rules, invocation)
        self._inventory_variable = f"{_INVENTORY_VARIABLE}_{compute_digest(self.results)}"
        # A cluster job takes the main process's settings, since their file may have been edited.
        self.stored_inventory: dict[str, Any] | None = None
        if not invocation.is_main_process and (path := os.getenv(self._inventory_variable)):
            self.stored_inventory = read_json(path)
            self.declared = Settings.model_validate(self.stored_inventory["declared"])

    @cached_property
    def inventory(self) -> Inventory:
        if self.stored_inventory:
            return Inventory.from_json(self.stored_inventory)
        with exit_on_user_error():
            if not self.declared.simulated:
                return build_inventory(self.declared)
            simulation = self.cache.resolve(make_job_id("simulate"))
            directory = Path(simulation.outputs["participants"]).parent
            settings = self.declared.model_copy(update={"data_dir": directory})
            return build_inventory(settings, simulation.key)

    @property
    def settings(self) -> Settings:
        return self.inventory.settings

    @cached_property
    def listed_outcomes(self) -> dict[str, str]:
        """If `label` is a list: each label, by its value of the wildcard `outcome`."""
        labels = [listed.label for listed in self.declared.listed_outcomes]
        return {LISTED_PREFIX + name_outcome_directory(label): label for label in labels}

    @property
    def is_list(self) -> bool:
        """Whether this is the scope of a whole list of outcomes."""
        return self.outcome == MAIN_OUTCOME and bool(self.listed_outcomes)

    def get_scope(self, wildcards: Any) -> Study:
        """Return the study of the wildcard `outcome`, or the whole study if there is none."""
        outcome = dict(wildcards.items()).get("outcome", MAIN_OUTCOME)
        if outcome not in self._scopes:
            main = self._scopes[MAIN_OUTCOME]
            study = main.inventory.study.outcomes[self.listed_outcomes[outcome]]
            scope = self._scopes[outcome] = copy.copy(main)
            scope.outcome, scope.inventory = outcome, replace(main.inventory, study=study)
        return self._scopes[outcome]

    def identify_job(self, rule: str, **wildcards: Any) -> JobId:
        """Identify a job, with this scope's outcome if the rule has that wildcard."""
        if self.cache.has_wildcard(rule, "outcome"):
            wildcards["outcome"] = self.outcome
        return make_job_id(rule, **wildcards)

    @property
    def check_job(self) -> JobId:
        """The job that validates this scope. Nothing is fitted before it."""
        return self.identify_job("check_outcomes" if self.is_list else "check_study")

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The manifest of the `trained` study. Empty unless this is a prediction."""
        return read_manifest(self.declared.trained) if self.declared.trained else {}

    @cached_property
    def trained_hash(self) -> str:
        """Identify the `trained` study by its manifest, which has its models' checksums."""
        assert self.declared.trained
        registry = locate_private_file(self.declared.trained, "work/registry.npz")
        return compute_digest(self.manifest, registry.is_file() and compute_checksum(registry))

    @cached_property
    def remark(self) -> str:
        """The notice on every table and figure. A prediction adds that of its `trained` study."""
        inherited = self.manifest.get("remark")
        return ", ".join(
            filter(None, [self.declared.remark, inherited and f"trained on {inherited}"])
        )

    @cached_property
    def download_marker(self) -> str:
        """The file that marks the download as complete. Empty if nothing is downloaded."""
        settings = self.declared
        if settings.data_dir or not (settings.layout == "abide" or settings.download):
            return ""
        if settings.layout == "abide":
            atlases = resolve_auto_atlases(settings, []).atlases
            key = compute_digest(settings.abide.url, settings.abide.pipelines, atlases)
        else:
            key = compute_digest(settings.hcp.shen_url, settings.runs)
        return str(
            resolve_data_directory(settings) / abide.DOWNLOAD_MARKER_DIRECTORY / f"{key}.txt"
        )

    def select(self, section: type[Section]) -> RuleFunction:
        """Make the param that holds a step's settings: the fields that `section` declares."""

        @cache
        def dump_section(scope: Study) -> dict[str, Any]:
            values = TypeAdapter(section).dump_python(scope.settings, mode="json")
            if values.get("fold_file"):  # its content is in the cohort
                values["fold_file"] = Path(values["fold_file"]).name
            return values

        return lambda wildcards: dump_section(self.get_scope(wildcards))

    def get_setting(self, key: str) -> RuleFunction:
        """Make the param that holds one setting or section, as "statistics.alpha"."""
        return lambda w: to_jsonable_python(attrgetter(key)(self.get_scope(w).settings))

    def dump_settings(self, *excluded: str) -> RuleFunction:
        """Make the param that holds all settings but the `excluded` ones."""
        return lambda w: self.get_scope(w).settings.model_dump(mode="json", exclude=set(excluded))

    def share_inventory(self, inventory: Mapping[str, Any]) -> None:
        """Store the `inventory` for the cluster jobs of this invocation."""
        path = Path(".snakemake", "boldlens", f"{compute_digest(self.results)}.{os.getpid()}.json")
        write_json(path, {**inventory, "declared": self.declared.model_dump(mode="json")})
        atexit.register(path.absolute().unlink, missing_ok=True)
        os.environ[self._inventory_variable] = str(path)

    def create_link(self) -> None:
        """Create the link that stands for a results directory with braces in its path."""
        link = Path(self.results)
        if link != self.declared.results and not link.exists():
            (self.declared.results / "work" / "cache").mkdir(parents=True, exist_ok=True)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(self.declared.results.resolve())


class PerOutcome[T]:
    """One `T` per scope of a study. Index it by a job's wildcards."""

    def __init__(self, study: Study, create: Callable[[Study], T]) -> None:
        self._study, self._create = study, cache(create)

    def __getitem__(self, wildcards: Any) -> T:
        return self._create(self._study.get_scope(wildcards))

    def bind(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> RuleFunction:
        """Make a function that calls `method` of a job's `T`, with its wildcards first."""
        return lambda wildcards: method(self[wildcards], wildcards, *arguments, **options)


def encode_json(value: Any) -> str:
    """Encode a large param once, so that Snakemake neither walks nor copies it."""
    return json.dumps(value, default=str)
