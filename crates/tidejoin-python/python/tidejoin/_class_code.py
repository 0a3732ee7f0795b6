"""What the code of a user's class refers to, found without running it.

This tells a helper from a misspelt hook, and a class that submits its rows from one that returns them. It
reads the methods, and the functions and classes that those wrap or name. It cannot follow a name that is made
at run time.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partialmethod, singledispatchmethod
from inspect import getattr_static
from types import CodeType, FunctionType, ModuleType

SUBMITS = frozenset({"submitTuple", "submitBatch"})


class ClassCode:
    def __init__(self, cls: type, base: type) -> None:
        # The methods that the class adds to its base, each with the names that it refers to.
        self.methods: dict[str, set[str]] = {}
        for owner in cls.__mro__:
            if owner not in base.__mro__:
                for name, member in vars(owner).items():
                    if functions := list(_functions(member)):
                        self.methods.setdefault(name, set()).update(_reachable_names(functions))

    def refers_to(self, name: str) -> bool:
        """Whether any method does, other than the one of that name."""
        return any(name in names for method, names in self.methods.items() if method != name)

    def submits(self) -> bool:
        return any(names & SUBMITS for names in self.methods.values())


def _reachable_names(functions: list[FunctionType]) -> set[str]:
    # After `processTuple = logged(count)`, the hook refers to the method `count`.
    names = {inner.__name__ for function in functions for inner in (function, *_enclosed(function))}
    pending, seen = list(functions), set(functions)
    while pending:
        function = pending.pop()
        names |= _names(function.__code__)
        for callee in _callees(function):
            if callee not in seen:
                seen.add(callee)
                pending.append(callee)
    return names


def _enclosed(function: FunctionType) -> Iterator[FunctionType]:
    for cell in function.__closure__ or ():
        # A cell can be empty. One that holds a class is there for `super()`.
        with suppress(ValueError):
            if not isinstance(cell.cell_contents, type):
                yield from _functions(cell.cell_contents)


def _callees(function: FunctionType) -> Iterator[FunctionType]:
    yield from _enclosed(function)
    names = _names(function.__code__)
    # A module that the function itself imports is not among its globals.
    named = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    modules = [value for value in named if isinstance(value, ModuleType)]
    for value in named + [vars(module).get(name) for module in modules for name in names]:
        for callee in _functions(value):
            # The insides of libraries are many, and say nothing about this class.
            if callee.__globals__ is function.__globals__ or SUBMITS & _names(callee.__code__):
                yield callee


def _functions(value: object) -> Iterator[FunctionType]:
    """The functions that the value is, wraps, or has as methods."""
    if isinstance(value, FunctionType):
        yield value
    elif isinstance(value, type):
        members = [member for owner in value.__mro__ for member in vars(owner).values()]
        yield from (member for member in members if isinstance(member, FunctionType))
    elif isinstance(value, staticmethod | classmethod):
        yield from _functions(value.__func__)
    elif isinstance(value, partialmethod | singledispatchmethod):
        yield from _functions(value.func)
    elif isinstance(wrapped := getattr_static(value, "__wrapped__", None), FunctionType):
        yield wrapped


def _names(code: CodeType) -> set[str]:
    """Strings count too, since `getattr` takes one."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names(constant)
        elif isinstance(constant, str):
            names.add(constant)
    return names
