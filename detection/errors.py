"""Errors that are the user's to mend."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

EXTRAS = {"onnx": "onnx onnxruntime", "rcnn": "scikit-image", "video": "av", "mpi": "mpi4py"}  # as in pyproject.toml


class InputError(Exception):
    """A file, folder or setting that cannot be used. The message is one line that names the cause."""


class OptionError(InputError):
    """Options that make no sense, whatever the files hold. For a command it is a bad call, with status 2."""


def how_to_install(extra: str) -> str:
    """It names the libraries themselves, since "minigrad" on PyPI is someone else's package."""
    return f'run pip install -U {EXTRAS[extra]} (or, in a clone, pip install ".[{extra}]")'


def require(module: str, extra: str, purpose: str) -> Any:
    """An optional library, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second if it finds no MPI
        cause = str(error).partition("\n")[0]
        raise InputError(f"{purpose} needs the {extra} extra ({cause}): {how_to_install(extra)}") from error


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
