"""Say whether an answer is right and, if it is not, what differs.

    python examples/exercises/check.py examples/exercises/1_op.py

The file's name says which task it answers.
"""

import argparse
import runpy
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

from tasks import TASKS


def check(file):
    """Prints a line for each step, as far as the first that fails. Returns whether all passed."""
    try:
        for step in TASKS[file.stem](SimpleNamespace(**runpy.run_path(str(file)))):
            print(f"right: {step}")
    except NotImplementedError as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        print(f"not written yet: {frame.name}, at line {frame.lineno} of {file}")
    except AssertionError as error:
        print(f"wrong: {error}")
    else:
        print("All is right.")
        return True
    return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    file = parser.parse_args().file
    if file.stem not in TASKS or not file.is_file():
        parser.error(f"{file} must be a file with one of these names: {', '.join(f'{name}.py' for name in TASKS)}")
    sys.exit(0 if check(file) else 1)
