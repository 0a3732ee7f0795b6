"""The `tidejoin` command of the wheel, which is in the same library as the joins."""

import signal
import sys

from tidejoin import _native


def main() -> int:
    # Python's own handler would only run once the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["tidejoin", *sys.argv[1:]])
