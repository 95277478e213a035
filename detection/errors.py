"""Errors that are the user's to mend."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A file, folder or setting that cannot be used. The message is one line that names the cause."""


@contextmanager
def one_line_errors() -> Iterator[None]:
    """For a program's `main`: what the user can mend ends it with status 1 and one line, not with a traceback."""
    from minigrad import DeviceError, WeightsError

    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # whoever read our output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (InputError, WeightsError, DeviceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None
