"""Print the pinned dependencies that a GPU machine lacks, for `benchmarks/on_gpu pack`."""

from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# An image for machine learning has these and their dependencies, which are most of the bytes.
_PREINSTALLED = {
    *("torch", "numpy", "scipy", "pandas", "statsmodels", "matplotlib", "pillow", "fonttools"),
    *("safetensors", "pygments", "psutil", "pyyaml", "setuptools"),
}


def list_missing_requirements() -> list[str]:
    """List the installed version of each direct or indirect runtime dependency of boldlens."""
    pending, visited = [("boldlens", "")], set()
    while pending:
        name, extra = pending.pop()
        if name in _PREINSTALLED or (name, extra) in visited:
            continue
        visited.add((name, extra))
        for requirement in map(Requirement, metadata.requires(name) or []):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                dependency = canonicalize_name(requirement.name)
                pending += [(dependency, each) for each in ("", *requirement.extras)]
    names = {name for name, _ in visited} - {"boldlens"}
    return [f"{name}=={metadata.version(name)}" for name in sorted(names)]


if __name__ == "__main__":
    print(*list_missing_requirements(), sep="\n")
