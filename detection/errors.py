"""Errors that are the user's to mend."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A file, folder or setting that cannot be used. The message is one line that names the cause."""


class OptionError(InputError):
    """Options that make no sense, whatever the files hold. For a command it is a bad call, with status 2."""


@contextmanager
def one_line_errors() -> Iterator[None]:
    """For a program's `main`: what the user can mend ends it with one line, not with a traceback."""
    from minigrad import DeviceError, WeightsError

    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # whoever read our output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (InputError, WeightsError, DeviceError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, OptionError) else 1) from None
    except MemoryError:
        print("error: out of memory; a smaller --batch or --size needs less", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None
