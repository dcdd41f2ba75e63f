"""Hashes of source code that ignore comments, docstrings and formatting."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import boldlens
from boldlens.io import PROJECT_ROOT
from boldlens.io.downloads import get_cache_directory
from boldlens.io.files import (
    compute_checksum,
    compute_digest,
    get_input_size,
    read_json,
    write_json,
)
from boldlens.settings import CustomModel

_SOURCE_DIRECTORY = Path(boldlens.__file__).parents[1]
# These change no result. The package itself only re-exports the Python interface.
_IGNORED_MODULES = ("boldlens", "boldlens.version", "boldlens.workflow.job", __name__)
_DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef)


@cache
def hash_script(rule: str) -> str:
    """Hash a rule's script, the modules that it imports, and the package's data tables."""
    script = PROJECT_ROOT / "workflow_scripts" / f"{rule}.py"
    return compute_digest(
        _hash_closure([script], [_SOURCE_DIRECTORY], "boldlens"), hash_resources("[!.]*.*")
    )


@cache
def hash_modules(*names: str) -> str:
    """Hash modules of boldlens that are imported by name, and those that they import."""
    paths = [path for name in names for path in _find_module(name, [_SOURCE_DIRECTORY])]
    return _hash_closure(paths, [_SOURCE_DIRECTORY], "boldlens")


@cache
def hash_resources(pattern: str) -> str:
    """Hash the files below resources/ that match `pattern`."""
    paths = sorted((PROJECT_ROOT / "resources").glob(pattern))
    return compute_digest([compute_checksum(path) for path in paths if path.is_file()])


def hash_file(path: Path) -> str:
    """Hash a module's syntax tree, as it was when this process first read it."""
    return _analyze_module(path)[0]


def hash_custom_model(model: CustomModel) -> str:
    """Hash a user's class by its name, and the syntax trees of `list_custom_files`."""
    hashes = sorted(hash_file(path) for path in list_custom_files(model))
    return compute_digest(model.source.rpartition(":")[2], hashes)


@cache
def list_custom_files(model: CustomModel) -> list[Path]:
    """List a user's module, and the user's other modules that it imports.

    Of an installed package, all files are listed, and no import is followed.
    """
    libraries = [
        Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")
    ]

    def is_installed(path: Path) -> bool:
        return any(map(path.is_relative_to, libraries)) or path == _SOURCE_DIRECTORY

    search_path = [Path(entry).resolve() for entry in (*sys.path, ".")]
    directories = [directory for directory in search_path if not is_installed(directory)]
    if model.file:
        get_input_size(model.file)
        path = model.file.resolve()
        return _list_closure([path], [path.parent, *directories])
    module = model.source.rpartition(".")[0]
    package = module.partition(".")[0]
    # An editable installation may be found by an import hook, and not on sys.path.
    if not (package.isidentifier() and (spec := find_spec(package))):
        return []  # `check_study` reports this
    roots = [
        Path(path).resolve().parent
        for path in spec.submodule_search_locations or [spec.origin or "."]
    ]
    paths = _find_module(module, roots, with_parents=True)
    if all(map(is_installed, roots)):
        return sorted(
            {*paths, *(path for root in roots for path in (root / package).rglob("*.py"))}
        )
    return _list_closure(paths, [*roots, *directories])


def _hash_closure(paths: Iterable[Path], directories: Sequence[Path], package: str) -> str:
    closure = _list_closure(paths, directories, package)
    return compute_digest(sorted(hash_file(path) for path in closure))


def _list_closure(
    paths: Iterable[Path], directories: Sequence[Path], package: str = ""
) -> list[Path]:
    """List `paths` and all that they import from `directories`, or only from `package` in them."""
    visited, pending = set[Path](), list(paths)
    while pending:
        if (path := pending.pop()) in visited:
            continue
        visited.add(path)
        imports = _analyze_module(path)[1]
        for name in imports:
            if name.startswith("."):
                level = len(name) - len(name.lstrip("."))
                pending += _find_module(name[level:], [path.resolve().parents[level - 1]])
            elif not package:
                pending += _find_module(name, directories, with_parents=True)
            elif name.startswith(package) and name not in _IGNORED_MODULES:
                pending += _find_module(name, directories)
    return sorted(visited)


def _find_module(name: str, directories: Iterable[Path], with_parents: bool = False) -> list[Path]:
    parts = name.split(".")
    depths = range(1 if with_parents else len(parts), len(parts) + 1)
    for directory in directories:
        paths = [path for depth in depths for path in _list_sources(directory, *parts[:depth])]
        if paths:
            return paths
    return []


@cache
def _list_sources(directory: Path, *parts: str) -> list[Path]:
    stem = directory.joinpath(*parts)
    return [path for path in (Path(f"{stem}.py"), stem / "__init__.py") if path.is_file()]


@cache
def _analyze_module(path: Path) -> tuple[str, list[str]]:
    """Return the hash of a module's syntax tree, and the names that it may import.

    Parsing all of boldlens takes a second, so the results are kept in the user's cache.
    """
    source = path.read_bytes()
    source_hash = hashlib.sha256(source + sys.implementation.cache_tag.encode()).hexdigest()
    record = get_cache_directory("code") / f"{source_hash}.json"
    with suppress(OSError, ValueError):
        return tuple(read_json(record))
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # the job that imports it reports this
        return source_hash, []
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED_NODES) and ast.get_docstring(node):
            del node.body[0]
    result = compute_digest(ast.dump(tree)), sorted(set(_iter_imports(tree)))
    with suppress(OSError):  # a read-only cache only costs time
        write_json(record, result)
    return result


def _iter_imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield module
            separator = "." if node.module else ""
            yield from (f"{module}{separator}{alias.name}" for alias in node.names)
