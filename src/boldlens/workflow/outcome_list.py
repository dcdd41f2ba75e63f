"""The files and targets of a study whose `label` is a list.

Its own are the table, figure and overview of all outcomes. Each outcome also has every file of a
study of it alone, below outcomes/<label>/. Those are planned only for the outcomes in use, so that
a list of hundreds stays cheap.
"""

import csv
from pathlib import Path
from typing import Any

from boldlens.cohort.outcome_lists import is_reported
from boldlens.errors import UserError, suggest_closest_name
from boldlens.results.contents import OutputManifest
from boldlens.results.layout import LISTED_PREFIX, is_published, qualify_name, split_cache_path
from boldlens.workflow.cache import JobId
from boldlens.workflow.products import Products
from boldlens.workflow.study import PerOutcome, Study


class OutcomeListProducts:
    """Has the attributes of `Products` that publishing needs."""

    absent: frozendict[str, str] = frozendict()

    def __init__(self, study: Study, products: PerOutcome[Any]) -> None:
        self._study, self._products = study, products
        self._requested: set[str] = set()

    @property
    def files(self) -> dict[str, tuple[JobId, str]]:
        """The job and output of each file that may be published, by its published name."""
        files = self._index_list_files()
        for outcome in filter(self._is_in_use, self._study.listed_outcomes):
            for name, (job, output) in self._get_products(outcome).files.items():
                if "outcome" in job.wildcards:
                    files[qualify_name(name, outcome)] = job, output
        return files

    def list_jobs(self, target: str) -> list[JobId]:
        """List the jobs of a target. Any but the list's own applies to the reported outcomes."""
        check, score, figure, overview = self._list_stages()
        if outcome_file := self._split_outcome_path(target):
            outcome, name = outcome_file
            self._requested.add(outcome)
            return check + self._get_products(outcome).list_jobs(name)
        if target == "check":
            return check
        if target == "performance":
            return [*check, score]
        if target == "outcomes":
            return [*check, score, figure]
        if target != "report.html" and (producer := self.find_producer(target)):
            return [*check, producer]
        target = "all" if target == "report.html" else target
        jobs = [*check, score, *{"all": [figure, overview], "figures": [figure]}.get(target, [])]
        outcomes = self._list_reported_outcomes()
        supporting = [name for name in outcomes if target in self._get_products(name).targets]
        if "/" in target:
            raise UserError(f"With a list of outcomes, ask for outcomes/<label>/{target}.")
        for outcome in supporting or outcomes[:1]:  # if none supports it, this raises the reason
            self._requested.add(outcome)
            jobs += self._get_products(outcome).list_jobs(target)
        return jobs

    def find_producer(self, target: str) -> JobId | None:
        if outcome_file := self._split_outcome_path(target):
            return self._get_products(outcome_file[0]).find_producer(outcome_file[1])
        name = "figures/outcomes.png" if target == "outcomes" else target
        return self._index_list_files().get(name, [None])[0]

    def _get_products(self, outcome: str) -> Products:
        return self._products[{"outcome": outcome}]

    def _list_stages(self) -> tuple[list[JobId], JobId, JobId, JobId]:
        identify_job = self._study.identify_job
        check = [
            identify_job(rule, atlas=atlas)
            for rule in ("build_atlas", "clean_series")
            for atlas in self._study.settings.atlases
        ]
        check += [self._study.check_job, identify_job("write_provenance")]
        score, figure, overview = map(
            identify_job, ("score_outcomes", "plot_outcomes", "render_overview")
        )
        return check, score, figure, overview

    def _index_list_files(self) -> dict[str, tuple[JobId, str]]:
        check, *others = self._list_stages()
        return {
            name: (job, output)
            for job in [*check, *others]
            for output, name in self._study.cache.list_file_names(job).items()
            if is_published(name)
        }

    def _split_outcome_path(self, target: str) -> tuple[str, str] | None:
        if not target.startswith("outcomes/"):
            return None
        directory, _, name = target.removeprefix("outcomes/").partition("/")
        if LISTED_PREFIX + directory not in self._study.listed_outcomes:
            names = [outcome.removeprefix(LISTED_PREFIX) for outcome in self._study.listed_outcomes]
            raise UserError(
                f"There is no outcome '{directory}'. {suggest_closest_name(directory, names)}"
            )
        return LISTED_PREFIX + directory, name or "all"

    def _is_in_use(self, outcome: str) -> bool:
        """Return whether this run asks for `outcome`, or an earlier one has left files of it."""
        directory = qualify_name("", outcome)
        return (
            outcome in self._requested
            or self._study.invocation.has_target_containing(directory)
            or Path(self._study.results, directory).exists()
            or Path(self._study.cache.directory, "assign_folds", outcome).exists()
        )

    def _list_reported_outcomes(self) -> list[str]:
        """List those of `reported_outcomes`. Until they are scored, none is above chance."""
        study = self._study
        flags = [False] * len(study.listed_outcomes)
        path = study.cache.resolve(study.identify_job("score_outcomes")).outputs["outcomes"]
        manifest = OutputManifest(study.declared.results, "study")
        if manifest.is_published(split_cache_path(path)[1]):
            path = f"{study.results}/tables/outcomes.tsv"
        if Path(path).exists():
            with Path(path).open(encoding="utf-8", newline="") as file:
                flags = [
                    row["above_chance"] == "True" for row in csv.DictReader(file, delimiter="\t")
                ]
        return [
            outcome
            for (outcome, label), is_above in zip(study.listed_outcomes.items(), flags, strict=True)
            if is_reported(label, is_above, study.settings.reported_outcomes)
        ]
