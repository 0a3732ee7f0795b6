"""What a hook returns or yields.

Rows in it are sent, or there is an error or a warning. They are never sent on top of a submitted copy: an
operator that submits its rows may well return them too, for a caller of its own.
"""

from collections.abc import Generator, Iterable, Iterator
from inspect import isgeneratorfunction, unwrap
from types import AsyncGeneratorType, CoroutineType, GeneratorType, NoneType

from . import Error
from ._foreign import plain_row
from ._frames import is_frame
from ._ports import Port, Ports
from ._warnings import warn_once


def refuse_async(result: object, hook: str) -> None:
    if isinstance(result, CoroutineType):
        # Or Python would add a warning that it was never awaited.
        result.close()
    elif not isinstance(result, AsyncGeneratorType):
        return
    raise Error(
        f"{hook} is async, and nothing awaits it; write it with a plain def, and use asyncio.run inside"
    )


def refuse_unrun(result: object, hook: str) -> None:
    """For a hook that cannot emit rows. Its body has not run if it is async or yields."""
    refuse_async(result, hook)
    if isinstance(result, GeneratorType):
        raise Error(f"{hook} cannot yield, since no rows can be sent at that point")


def is_rows(result: object) -> bool:
    """Whether it is a row, a frame, or something that may hold those."""
    if isinstance(result, Iterable):
        return not isinstance(result, str | bytes)
    return is_frame(result) or plain_row(result) is not None


def send_rows(result: object, port: Port) -> None:
    """Sends a row, a frame, or an iterable of those. `None` stands for no row."""
    if type(result) is list or type(result) is tuple:
        _send_each(result, port)
    elif isinstance(result, dict):
        port.add_row(result)
    elif isinstance(result, GeneratorType):
        _send_each(_yielded_and_returned(result), port)
    elif is_frame(result):
        port.add_batch(result)
    elif (row := plain_row(result)) is not None:
        port.add_row(row)
    elif isinstance(result, Iterable) and is_rows(result):
        _send_each(result, port)
    elif result is not None:
        # The port has the words for what is wrong with it.
        port.add_row(result)


def _send_each(items: Iterable[object], port: Port) -> None:
    for item in items:
        # Among rows, a plain tuple is a row without its names, and is refused as one.
        if type(item) is dict or type(item) is tuple:
            port.add_row(item)
        else:
            send_rows(item, port)


def _yielded_and_returned(generator: Generator[object, None, object]) -> Iterator[object]:
    last = yield from generator
    if last is not None and is_rows(last):
        yield last


def _is_empty(result: object) -> bool:
    """A list of `None` is what a comprehension over `submitTuple` leaves."""
    return isinstance(result, (list, tuple)) and all(item is None for item in result)


class Results:
    """Decides what becomes of the results of one `Operator`'s hooks."""

    def __init__(self, cls: type, ports: Ports, hooks: Iterable[str], *, submits: bool) -> None:
        self._name = cls.__name__
        self._ports = ports
        self._yielding = {hook for hook in hooks if isgeneratorfunction(unwrap(getattr(cls, hook)))}
        self._submits = submits
        self._has_sent_returned = False
        # The classes of results about which all has been said. `take` runs for every row.
        self._ignored: set[type] = {NoneType}
        # The ports' rows that this instance did not submit. In a `Harness`, they start with an earlier one's.
        self._not_submitted = ports.count()

    def take(self, result: object, hook: str) -> None:
        if isinstance(result, GeneratorType) and (hook in self._yielding or not self._ports):
            self._take_yielded(result, hook)
        elif type(result) is dict and self._has_sent_returned:
            self._send(result)
        elif type(result) not in self._ignored:
            refuse_async(result, f"{self._name}.{hook}")
            if self._ports and not _is_empty(result):
                self._take_returned(result, hook)

    def take_last(self, result: object) -> None:
        """Takes the result of `__del__`, which comes after the ports have closed."""
        refuse_unrun(result, f"{self._name}.__del__")
        if self._ports and is_rows(result) and not _is_empty(result):
            warn_once(f"what {self._name}.__del__ returns is not sent; send it on the final marker instead")

    def check_not_doubled(self) -> None:
        """Catches a class that submits in a way which its code did not show."""
        if self._has_sent_returned and self._has_submitted():
            raise Error(f"{self._name} both returns rows and submits them; submit all, and return nothing")

    def _has_submitted(self) -> bool:
        return self._submits or self._ports.count() > self._not_submitted

    def _take_returned(self, result: object, hook: str) -> None:
        if not is_rows(result):
            self._ignored.add(type(result))
            if not self._has_submitted():
                found = type(result).__name__
                warn_once(f"{self._name}.{hook} returned {found}, which is not sent; a row is a dict")
        elif self._has_sent_returned or not self._has_submitted():
            self._has_sent_returned = True
            self._send(result)
        else:
            self._ignored.add(type(result))
            warn_once(
                f"what {self._name}.{hook} returns is not sent, because the class calls submitTuple or "
                "submitBatch; submit every row that you mean to send, and return nothing"
            )

    def _take_yielded(self, generator: Generator[object, None, object], hook: str) -> None:
        """The hook's body runs between the items, so only counting tells its rows from those it submits."""
        first = self._ports.get(0)
        before = first.count() if first else 0
        yielded = 0
        for item in _yielded_and_returned(generator):
            if item is not None:
                yielded += self._send(item if type(item) is dict else [item])
        if first and yielded and first.count() != before + yielded:
            raise Error(f"{self._name}.{hook} both yields rows and submits to port 0; do only one of these")

    def _send(self, rows: object) -> int:
        port = self._ports[0]
        if type(rows) is dict:
            port.add_row(rows)
            sent = 1
        else:
            before = port.count()
            send_rows(rows, port)
            sent = port.count() - before
        self._not_submitted += sent
        return sent
