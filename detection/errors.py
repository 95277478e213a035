"""The one error that is the user's to mend."""


class InputError(Exception):
    """A file, folder or setting that cannot be used. The message is one line that names the cause."""
