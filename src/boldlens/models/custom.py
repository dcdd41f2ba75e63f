"""Import a class that the user has named in `custom_models`."""

import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from boldlens.errors import UserError, suggest_closest_name
from boldlens.io.files import compute_checksum, get_input_size
from boldlens.settings import CustomModel

# The classes that were passed to the Python interface, keyed by `CustomModel.source`.
REGISTERED_CLASSES: dict[str, Any] = {}


def import_user_class(model: CustomModel) -> Any:
    """Import the class, or the estimator, that `model` names, from its file or module."""
    if model.source in REGISTERED_CLASSES:
        return REGISTERED_CLASSES[model.source]
    module_path, _, class_name = model.source.rpartition(":" if model.file else ".")
    try:
        if model.file:
            get_input_size(model.file)
            module = _execute_file(model.file.resolve(), compute_checksum(model.file))
        else:
            module = import_module(module_path)
    except UserError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise UserError(
            f"`custom_models` names {model.source}, which cannot be imported "
            f"({type(error).__name__}: {error}). Set `class` to package.Name or file.py:Name.",
            model.file or "",
        ) from None
    value = getattr(module, class_name, None)
    if not (isinstance(value, type) or hasattr(value, "get_params")):
        class_names = [name for name, value in vars(module).items() if isinstance(value, type)]
        raise UserError(
            f"the module defines no class '{class_name}'. "
            f"{suggest_closest_name(class_name, class_names)}",
            module_path,
        )
    return value


@cache
def create_wrapper_subclass(wrapper: Any, user_class: Any) -> Any:
    """Create a subclass of `wrapper` with the class attribute `user_class`."""

    def reduce_instance(self: Any, _protocol: int) -> tuple:
        """Support pickle, which cannot import a dynamic class by its name."""
        return _allocate_instance, (wrapper, user_class), vars(self)

    namespace = {"user_class": user_class, "__reduce_ex__": reduce_instance}
    return type(wrapper.__name__, (wrapper,), namespace)


def _allocate_instance(wrapper: type, user_class: type) -> Any:
    return object.__new__(create_wrapper_subclass(wrapper, user_class))


@cache
def _execute_file(path: Path, _checksum: str) -> ModuleType:
    """Execute a user's file, which may import its siblings. No bytecode is written for it.

    `_checksum` is part of the cache key, so that an edited file is executed again.
    """
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module_name = f"boldlens_user_{path.stem}"
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
