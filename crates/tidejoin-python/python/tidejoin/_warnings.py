"""Warnings, for what may be a mistake but is no reason to stop a job.

They bypass the `warnings` module, which code that uses pandas often silences as a whole.
"""

import sys
from functools import cache


@cache
def warn_once(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
