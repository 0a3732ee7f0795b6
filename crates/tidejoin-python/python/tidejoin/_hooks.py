"""Finds the methods that were meant to be called and never will be.

A hook is a method that the engine calls. A method that the class's own code refers to is a helper, whatever
its name. Any other is an error if it is all but named as a hook that the class lacks, or if the class has no
hook that could emit. It gets a warning if rows or state may be lost for want of a call to it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from inspect import getattr_static, isgeneratorfunction, isroutine

from . import Error
from ._class_code import SUBMITS, ClassCode
from ._warnings import warn_once


@dataclass(frozen=True)
class Hooks:
    # Any one of these takes the rows.
    receiving: tuple[str, ...]
    # These, which include the former, can emit rows.
    emitting: tuple[str, ...]
    saving: tuple[str, ...]


OPERATOR_HOOKS = Hooks(
    receiving=("processTuple", "processBatch"),
    emitting=("processTuple", "processBatch", "processPunctuation", "allPortsReady"),
    saving=("snapshot", "restore"),
)
LOGIC_HOOKS = Hooks(receiving=("on_value",), emitting=("on_value", "on_close"), saving=("snapshot",))

# `proces_tuple` is this much like `processTuple`, and `process_table` is not.
_LIKENESS = 0.85


def check_hooks(cls: type, base: type, code: ClassCode, hooks: Hooks, *, has_output: bool) -> None:
    names = hooks.emitting + hooks.saving
    # A hook that the code names may be set at run time, as in `self.processTuple = self.count`.
    present = {
        hook for hook in names if getattr(cls, hook) is not getattr(base, hook) or code.refers_to(hook)
    }
    if takes_rows := not present.isdisjoint(hooks.receiving):
        present.update(hooks.receiving)
    can_emit = not present.isdisjoint(hooks.emitting)
    emitting = f"{', '.join(hooks.emitting[:-1])} or {hooks.emitting[-1]}"

    may_call_any = can_emit and code.refers_to("getattr")
    uncalled = [
        name
        for name in code.methods
        if isroutine(getattr_static(cls, name)) and not hasattr(base, name) and not code.refers_to(name)
    ]
    for method in uncalled:
        if meant := closest(method, [hook for hook in names if hook not in present]):
            problem = f"{cls.__name__}.{method} is never called; rename it to {meant}"
            if meant in hooks.emitting and not may_call_any:
                raise Error(problem)
            warn_once(problem)

    if may_call_any:
        return
    returns_rows = has_output and not code.submits()
    for method in uncalled:
        if method.startswith("_") or closest(method, hooks.saving):
            continue
        problem = f"{cls.__name__}.{method} is never called; rows go in and out through {emitting}"
        if has_output and not can_emit:
            raise Error(problem)
        emits = code.methods[method] & SUBMITS or isgeneratorfunction(getattr(cls, method))
        if emits or returns_rows or not takes_rows:
            warn_once(problem)
    if has_output and not can_emit and cls is not base:
        warn_once(f"{cls.__name__} emits no rows; give it a method called {emitting}")


def closest(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate that differs from the name only in case, underscores or a slip of the hand."""
    spellings = {_letters(candidate): candidate for candidate in candidates}
    found = get_close_matches(_letters(name), spellings, n=1, cutoff=_LIKENESS)
    return spellings[found[0]] if found else None


def _letters(name: str) -> str:
    return name.replace("_", "").lower()
