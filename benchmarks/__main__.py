"""python -m benchmarks [CASE ...]: run cases and their baselines; write results/benchmarks.tsv."""

import argparse
from dataclasses import asdict

import pandas as pd

from benchmarks import CASES, run_case
from benchmarks.measure import run_in_subprocess
from boldlens.io.tables import write_table

_COLUMNS = ["case", "device", "seconds", "baseline", "baseline_seconds", "ratio", "peak_mb", "note"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--output", default="results/benchmarks.tsv")
    arguments = parser.parse_args()

    rows = []
    # `error_rates` only combines other cases.
    for name in arguments.cases or [name for name in CASES if name != "error_rates"]:
        results = run_in_subprocess(run_case, name)
        rows += [asdict(result) | {"ratio": result.ratio} for result in results]
        write_table(arguments.output, pd.DataFrame(rows)[_COLUMNS])


if __name__ == "__main__":
    main()
