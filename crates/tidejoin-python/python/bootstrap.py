"""What the engine passes to `python -c`: takes over the socket on fd 0, installs the package and serves.

The process does not outlive the engine, and signals meant for the job do not stop it. This file keeps to
syntax that any Python 3 reads, so that one that is too old can say so.
"""

# ruff: noqa: E402

import sys

# `-c` puts the working directory first, where a user's `json.py` would hide the standard one.
sys.path[:] = [entry for entry in sys.path if entry]
sys.dont_write_bytecode = True

import importlib.machinery
import json
import os
import select
import signal
import struct
import threading
import time
import types

OLDEST_PYTHON = (3, 10)
OLDEST_PYARROW = 18
LENGTHS = struct.Struct("<IQ")
# Lets an exit that is already under way run its `atexit` handlers.
GRACE_SECONDS = 0.5


class Embedded:
    """Finds and loads the package from the sources that the engine sent."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources
        self.files = {"tidejoin." + file[: -len(".py")]: file for file in sources}
        self.files["tidejoin"] = self.files.pop("tidejoin.__init__")

    def find_spec(self, name: str, *_: object) -> "importlib.machinery.ModuleSpec | None":
        if name not in self.files:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name == "tidejoin")  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        file = self.files[module.__name__]
        exec(compile(self.sources[file], "<tidejoin>/" + file, "exec"), vars(module))


def blank(fd: int, inheritable: bool) -> None:
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, fd, inheritable)
    os.close(null)


def ignore_signals() -> None:
    # Unlike SIG_IGN, a handler is not passed on to the programs that an operator starts.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)


def detach_fork(socket: int) -> None:
    """Makes a fork stoppable, and keeps it from holding the socket open after this process has died."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    blank(socket, inheritable=False)


def die_on_hang_up(socket: int) -> None:
    poll = select.poll()
    poll.register(socket, select.POLLHUP)
    poll.poll()
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def what_is_missing() -> "str | None":
    if sys.version_info < OLDEST_PYTHON:
        found = sys.version.split()[0]
        return "Python operators need Python 3.10 or later, but " + sys.executable + " is " + found
    install = sys.executable + " -m pip install "
    try:
        import pyarrow
    except ImportError as error:
        return "Python operators need pyarrow (" + str(error) + "). Run: " + install + "pyarrow"
    if int(pyarrow.__version__.split(".")[0]) < OLDEST_PYARROW:
        need = "Python operators need pyarrow " + str(OLDEST_PYARROW) + " or later"
        return need + ", not " + str(pyarrow.__version__) + ". Run: " + install + "--upgrade pyarrow"
    return None


def main() -> None:
    ignore_signals()
    socket = os.dup(0)
    blank(0, inheritable=True)
    threading.Thread(target=die_on_hang_up, args=(socket,), daemon=True).start()
    reader = os.fdopen(socket, "rb", closefd=False)
    writer = os.fdopen(socket, "wb", closefd=False)

    lengths = reader.read(LENGTHS.size)
    if len(lengths) < LENGTHS.size:
        os._exit(1)
    sources = json.loads(reader.read(LENGTHS.unpack(lengths)[0]).decode())["sources"]

    missing = what_is_missing()
    if missing:
        header = json.dumps({"type": "error", "message": missing}).encode()
        writer.write(LENGTHS.pack(len(header), 0) + header)
        writer.flush()
        # The engine writes its first request before it reads, and must not meet a closed socket.
        reader.read(1)
        os._exit(1)

    os.register_at_fork(after_in_child=lambda: detach_fork(socket))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    sys.meta_path.insert(0, Embedded(sources))
    from tidejoin._server import serve

    serve(reader, writer)


main()
