"""Progress reporting for the fits of a job."""

from collections.abc import Callable


class Progress:
    """Calls `report` with the completed fraction of `fit_count` fits, after each epoch and fit."""

    def __init__(self, fit_count: int, report: Callable[[float], None]) -> None:
        self._fit_count = max(fit_count, 1)
        self._report = report
        self._completed_count = 0
        self._running_fractions: dict[int, float] = {}

    def record_epoch(self, fit_id: int, fraction: float) -> None:
        """Record that a fit has completed `fraction` of its epochs."""
        self._running_fractions[fit_id] = fraction
        self._report_fraction()

    def record_completion(self, fit_id: int) -> None:
        """Record that a fit is complete."""
        self._completed_count += 1
        self._running_fractions.pop(fit_id, None)
        self._report_fraction()

    def _report_fraction(self) -> None:
        completed = self._completed_count + sum(self._running_fractions.values())
        self._report(completed / self._fit_count)
