"""The text of a failure, which shows the user's frames and none of this package's."""

from traceback import TracebackException

from . import Error

# The bootstrap compiles the package under the first of these.
_HIDDEN = ("<tidejoin>/", "<frozen importlib.")


def describe(error: BaseException) -> str:
    report = TracebackException.from_exception(error)
    _hide_frames(report)
    text = str(error) if isinstance(error, Error) and not report.stack else "".join(report.format())
    # A lone surrogate is not UTF-8, and the engine could not read the frame.
    return text.rstrip().encode(errors="backslashreplace").decode()


def _hide_frames(report: TracebackException) -> None:
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_HIDDEN)]
    for linked in (report.__cause__, report.__context__, *(getattr(report, "exceptions", None) or ())):
        if linked is not None:
            _hide_frames(linked)
