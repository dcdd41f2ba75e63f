"""The terminal messages of a run: its plan and its final summary."""

from contextlib import suppress
from pathlib import Path

from boldlens import errors
from boldlens.io.files import read_json
from boldlens.workflow.job import ERROR_PREFIX
from boldlens.workflow.publication import RECEIPTS, Publication
from boldlens.workflow.resources import ResourceEstimator
from boldlens.workflow.study import Study


class StudyMessages:
    """Paths are made absolute, since Snakemake leaves `--directory` before the run has ended."""

    def __init__(
        self, study: Study, publication: Publication, resources: ResourceEstimator
    ) -> None:
        self._study, self._publication, self._resources = study, publication, resources
        self.working_directory = Path.cwd()
        self.is_verbose = study.declared.verbose
        self._results = self.working_directory / study.declared.results
        self.log_path = self._results / "logs" / "run.log"
        self._had_report = (self._results / "report.html").exists()

    def has_printed_error(self) -> bool:
        return bool(errors.printed_errors)

    def extract_user_error(self, job_log: str) -> str:
        return job_log.partition(ERROR_PREFIX)[2]

    def show_error(self, text: str) -> None:
        errors.print_error(text)

    def format_plan(self) -> str:
        plan = self._read_output(self._study.check_job.rule, "plan").rstrip()
        return plan and "\n".join(filter(None, [plan, self._resources.machine_note]))

    def format_summary(self, finished_rules: set[str]) -> str:
        """Format the main result, the excluded subjects, and the location of the results."""
        targets = list(self._publication.requested_targets)
        report = self._results / "report.html"
        if self._study.invocation.is_touching:
            return ""
        if "clean" in finished_rules:
            freed_bytes = int((self._results / "logs" / "clean.log").read_text())
            return f"Freed {freed_bytes / 1e6:,.0f} MB that only earlier settings or data needed."
        if finished_rules and "publish" not in finished_rules:  # as with --until
            return f"The outputs of the rules that ran are in {self._study.cache.directory}"
        if not targets:
            return "Nothing to be done."
        lines = [] if finished_rules else ["Nothing to be done."]
        if targets == ["check"]:
            if not finished_rules:
                lines = [(self._results / "cohort" / "plan.txt").read_text("utf-8").rstrip()]
            lines += [
                self._read_note("check") if finished_rules else "",
                "The inputs are in order.",
            ]
            if self._had_report and not report.exists():
                lines.append("Outdated results were removed. Their settings would restore them.")
            return "\n".join(filter(None, lines))

        notes = [
            self._read_note(target) for target in targets if target != "check" and finished_rules
        ]
        settings = self._study.declared
        scoring_rule = "score_predictions" if settings.trained else "score"
        for rule in (
            ["score_outcomes"] if self._study.is_list else [scoring_rule, "evaluate_holdout"]
        ):
            lines.append(self._read_output(rule, "answer"))
        if "export" in targets:
            lines.append(self._read_output("export_model", "answer"))
        if losses := self._read_output("check_study", "losses"):
            lines.append(f"{losses}.")
        if report.exists():
            lines.append(f"The report is {settings.results / report.name}")
        else:
            lines.append(f"The results are in {settings.results}")
        heading = f"With {settings.remark}:" if settings.remark else ""
        return "\n".join(filter(None, [*notes, heading, *lines]))

    def _read_output(self, rule: str, name: str) -> str:
        if path := self._study.cache.find_resolved_output(self._study.identify_job(rule), name):
            with suppress(OSError):
                return (self.working_directory / path).read_text(encoding="utf-8")
        return ""

    def _read_note(self, target: str) -> str:
        with suppress(OSError):
            return read_json(self._results / RECEIPTS / f"{target}.json")["note"]
        return ""
