"""Makes the command read file names as UTF-8 in any locale, as CMake and the journal do."""

import locale
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper

from harness.model.errors import UsageError

_RESTARTED = "harness_restarted"


@contextmanager
def utf8_file_names() -> Iterator[None]:
    """Restart this process in Python's UTF-8 mode if the locale has another encoding.

    Within the context, a name that cannot be encoded becomes a usage error.
    """
    if _RESTARTED in sys._xoptions:
        _use_terminal_encoding()
    elif sys.getfilesystemencoding() != "utf-8" and _names_are_utf8():
        # Flags, unlike PYTHONUTF8, do not reach the project's own tests.
        os.execv(sys.executable, [sys.executable, "-Xutf8", f"-X{_RESTARTED}", *sys.orig_argv[1:]])
    try:
        yield
    except UnicodeEncodeError as error:
        name = error.object[max(0, error.start - 80) : error.end + 40]
        raise UsageError(
            f"{name!a} is not valid UTF-8, and this locale cannot read it. "
            "Rename it, or set LC_ALL to the locale that it was written in."
        ) from None


def _names_are_utf8() -> bool:
    """Return whether the arguments and the working directory are valid UTF-8.

    If not, they are in the locale's encoding, and only that can read them.
    """
    given = os.fsencode(" ".join([*sys.argv, os.path.realpath(os.curdir)]))
    return given.decode("utf-8", "ignore").encode() == given


def _use_terminal_encoding() -> None:
    """Write to a terminal in the locale's encoding, despite UTF-8 mode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and stream.isatty():
            stream.reconfigure(encoding=locale.getencoding(), errors="backslashreplace")
