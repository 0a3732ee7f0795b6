"""Importing the user's file.

Its module always has the same name, so a snapshot that holds its classes loads after the file has moved,
and a file called `operator.py` does not replace the standard module.
"""

import sys
from pathlib import Path
from types import ModuleType

from . import Error
from .interval import IntervalLogic
from .streams import Operator

# Checkpoints hold this name.
_MODULE = "tidejoin_operator"
_BASES = (Operator, IntervalLogic)


def load_class(file: str, name: str) -> type:
    path = Path(file).absolute()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read the Python file {file}: {error.strerror}") from None
    sys.path.insert(0, str(path.parent))
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))

    if not hasattr(module, name):
        usable = [key for key, value in vars(module).items() if _is_usable(value)]
        hint = f"; it has {', '.join(usable)}" if usable else ""
        raise Error(f"{file} has no class {name!r}{hint}")
    cls: type = getattr(module, name)
    if not _is_usable(cls):
        raise Error(
            f"{name!r} in {file} must be a class that derives from tidejoin.streams.Operator "
            "or tidejoin.interval.IntervalLogic"
        )
    return cls


def _is_usable(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, _BASES) and value not in _BASES
