"""Output paths that hold a hash of all that their job reads.

A rule's `{key}` is the hash of its script, its `params` and its `input`. A change in any of them
gives a new path, so an output that exists is current, whatever happened to modification times or
to `.snakemake`.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from snakemake.io import ancient, flag

from boldlens.errors import UserError
from boldlens.io.files import compute_digest
from boldlens.results.identities import Identities
from boldlens.results.layout import CACHE
from boldlens.workflow.code import hash_script
from boldlens.workflow.exits import exit_on_user_error
from boldlens.workflow.invocation import Invocation

UNVERIFIED_VARIABLE = "BOLDLENS_UNVERIFIED_KEYS"  # set where checkpoints do not update the keys

type RuleFunction = Callable[[Any], Any]  # of a job's wildcards


@dataclass(frozen=True)
class JobId:
    """A rule and its wildcards, without the key."""

    rule: str
    wildcards: frozendict[str, Any]


def make_job_id(rule: str, **wildcards: Any) -> JobId:
    """Identify a job. Wildcards are compared as text."""
    return JobId(rule, frozendict({name: str(value) for name, value in wildcards.items()}))


@dataclass(frozen=True, eq=False)
class CachedJob:
    rule: str
    key: str
    outputs: dict[str, str]
    dependencies: list[CachedJob]

    @property
    def is_complete(self) -> bool:
        return all(map(os.path.exists, self.outputs.values()))


@dataclass
class _KeyWildcards:
    """Stands for a job's wildcards while its key is computed, and collects its dependencies."""

    values: Mapping[str, str]
    dependencies: list[CachedJob] = field(default_factory=list)

    def __getattr__(self, name: str) -> str:
        return self.values[name]

    def items(self) -> Any:
        return self.values.items()


class Cache:
    """Declares the outputs of rules below work/cache, and resolves their keys.

    Parameters
    ----------
    results : str
        The results directory, as Snakemake is given it.
    rules : snakemake.common.Rules
    """

    def __init__(self, results: str, rules: Any, invocation: Invocation) -> None:
        self._invocation = invocation
        self._results, self._rules = results, rules
        self.directory = f"{results}/{CACHE}"
        self._latest_jobs: dict[JobId, CachedJob] = {}
        self._jobs_by_wildcards: dict[frozendict[str, str], CachedJob] = {}
        self.refresh()

    def refresh(self) -> None:
        """Discard the resolved keys, since a checkpoint may have changed them."""
        self._jobs: dict[JobId, CachedJob] = {}
        self.identities = Identities(self._results)

    def declare_outputs(self, directory: str, **names: str) -> dict[str, str]:
        """Make the `output` of a rule. `directory` starts with its name, and has its wildcards."""
        outputs = {}
        for name, file in names.items():
            outputs[name] = f"{self.directory}/{directory}/{{key}}/{file}"
            for kind, value in getattr(file, "flags", {}).items():  # as `report` sets them
                outputs[name] = flag(outputs[name], kind, value)
        return outputs

    def declare_log(self, directory: str) -> str:
        """Make the `log` of a rule."""
        return f"{self.directory}/{directory}/{{key}}/job.log"

    def output_of(self, reference: str, **wildcards: Any) -> RuleFunction:
        """Make an input function that requests `reference`, as "window.timing".

        Each of `wildcards` is a value, a list, or a function of the requesting job's wildcards that
        returns either. Lists are expanded. Other wildcards are those of the requesting job.
        """
        return partial(self._expand, reference=reference, overrides=wildcards, by_content=False)

    def content_of(self, reference: str, **wildcards: Any) -> RuleFunction:
        """Like `output_of`, but make the requesting job's key depend on the file's content.

        Then a file that is rebuilt with equal content causes no rerun. The producing script must
        call `record_identities`, and a checkpoint must follow it or be it.
        """
        return partial(self._expand, reference=reference, overrides=wildcards, by_content=True)

    def after(self, function: RuleFunction) -> RuleFunction:
        """Make an input that only has to exist first. It does not enter the key.

        A complete job does not list it, since Snakemake would rerun that job after making it.
        """

        def evaluate(wildcards: Any) -> Any:
            if isinstance(wildcards, _KeyWildcards):
                function(wildcards)  # records the dependency
                return []
            job = self._jobs_by_wildcards.get(frozendict(wildcards.items()))
            return ancient(function(wildcards)) if job and not job.is_complete else []

        return evaluate

    def verify_key(self, rule: str) -> RuleFunction:
        """Make a param that stops a job whose key is not that of the current settings and code."""

        def verify(wildcards: Any) -> None:
            values = dict(wildcards.items())
            if frozendict(values) in self._jobs_by_wildcards or os.getenv(UNVERIFIED_VARIABLE):
                return
            with exit_on_user_error():
                if values.pop("key") != self.resolve(make_job_id(rule, **values)).key:
                    raise UserError(
                        f"This output of {rule} belongs to other settings, data or code. If those "
                        "changed during the run, run the command again. Otherwise name a target."
                    )

        return unkeyed(verify)

    def request(self, wildcards: Any, job: JobId, name: str, by_content: bool = False) -> str:
        """Return the path of the output `name` of `job`, within a job's input function."""
        producer = self.resolve(job)
        path = producer.outputs[name]
        if not isinstance(wildcards, _KeyWildcards):
            # Copying a results directory reorders modification times, which must rerun nothing.
            consumer = self._jobs_by_wildcards.get(frozendict(wildcards.items()))
            is_up_to_date = (
                consumer and consumer.is_complete and not self._invocation.has_forced_jobs
            )
            return ancient(path) if by_content or is_up_to_date else path
        wildcards.dependencies.append(producer)
        identity = self.identities.get_identity(path, producer.key) if by_content else producer.key
        return f"{compute_digest(job.rule, sorted(job.wildcards.items()))}/{identity}/{name}"

    def resolve(self, job: JobId) -> CachedJob:
        """Compute a job's key from its rule's declaration, and so its output paths.

        A rule with the param `revision` is keyed by that in place of its code.
        """
        if job not in self._jobs:
            rule = getattr(self._rules, job.rule)
            wildcards = _KeyWildcards(job.wildcards)
            params = _evaluate_functions(rule.params, wildcards)
            inputs = _evaluate_functions(rule.input, wildcards)
            code = None if "revision" in params else hash_script(job.rule)
            key = compute_digest(job.rule, code, params, inputs)
            outputs = {
                name: str(pattern).format(key=key, **job.wildcards)
                for name, pattern in rule.output.items()
            }
            self._jobs[job] = CachedJob(job.rule, key, outputs, wildcards.dependencies)
            self._latest_jobs[job] = self._jobs[job]
            self._jobs_by_wildcards[frozendict(job.wildcards, key=key)] = self._jobs[job]
        return self._jobs[job]

    def find_resolved_output(self, job: JobId, name: str) -> str | None:
        """Return an output's path if its key is resolved already. Any thread may call this."""
        return resolved.outputs[name] if (resolved := self._latest_jobs.get(job)) else None

    def has_wildcard(self, rule: str, name: str) -> bool:
        return f"{{{name}}}" in getattr(self._rules, rule).output[0]

    def list_file_names(self, job: JobId) -> dict[str, str]:
        """Map the names of a job's outputs to their paths below its key."""
        patterns = getattr(self._rules, job.rule).output.items()
        return {
            name: str(pattern).partition("/{key}/")[2].format(**job.wildcards)
            for name, pattern in patterns
        }

    def _expand(
        self, wildcards: Any, reference: str, overrides: Mapping[str, Any], by_content: bool
    ) -> str | list[str]:
        rule, name = reference.split(".")
        pattern = getattr(self._rules, rule).output[name]
        values = {key: value for key, value in wildcards.items() if f"{{{key}}}" in pattern}
        values.pop("key", None)
        values |= _evaluate_functions(overrides, wildcards)
        paths = [
            self.request(wildcards, make_job_id(rule, **combination), name, by_content)
            for combination in _iter_combinations(values)
        ]
        return paths if any(isinstance(value, list) for value in values.values()) else paths[0]


def unkeyed(function: RuleFunction) -> RuleFunction:
    """Leave an input or param out of the key. It must change no number that the job writes."""

    def evaluate(wildcards: Any) -> Any:
        return [] if isinstance(wildcards, _KeyWildcards) else function(wildcards)

    return evaluate


def when(condition: RuleFunction, function: RuleFunction) -> RuleFunction:
    """Make an input that is empty unless `condition` holds."""
    return lambda wildcards: function(wildcards) if condition(wildcards) else []


def _evaluate_functions(values: Any, wildcards: Any) -> dict[str, Any]:
    """Replace each function among the named `values` by its result for `wildcards`."""
    return {name: value(wildcards) if callable(value) else value for name, value in values.items()}


def _iter_combinations(values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    lists = [value if isinstance(value, list) else [value] for value in values.values()]
    return (dict(zip(values, row, strict=True)) for row in itertools.product(*lists))
