"""Draw docs/rulegraph.svg from the demo's rule graph. It needs Graphviz."""

import re
import subprocess
import tempfile
from pathlib import Path

from benchmarks.workflow import run_workflow
from boldlens.io import PROJECT_ROOT

_STYLE = """
nodesep=0.25; ranksep=0.3
edge [color="#777777", arrowsize=0.7]
node [shape=box, style="rounded,filled", fillcolor="#eef3f8", color="#33618c", height=0.3]
node [fontname=Helvetica, fontsize=11]
"""


def list_edges(mermaid: str) -> set[tuple[str, str]]:
    """List the pairs of rules in the output of `--rulegraph mermaid-js`, without self-loops."""
    labels = dict(re.findall(r"id(\d+)\[(\w+)\]", mermaid))
    pairs = re.findall(r"id(\d+) --> id(\d+)", mermaid)
    return {(labels[source], labels[target]) for source, target in pairs if source != target}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        edges = list_edges(run_workflow(Path(directory), "--rulegraph", "mermaid-js"))
    lines = [f"{source} -> {target}" for source, target in sorted(edges)]
    graph = "\n".join(["digraph rules {", _STYLE, *lines, "}"])
    reduced = subprocess.check_output(["tred"], input=graph, text=True)  # omits implied edges
    subprocess.run(
        ["dot", "-Tsvg", "-o", PROJECT_ROOT / "docs/rulegraph.svg"],
        input=reduced,
        text=True,
        check=True,
    )


if __name__ == "__main__":
    main()
