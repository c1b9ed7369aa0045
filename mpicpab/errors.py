"""The failures that end a command with one line, and the exit status of each."""

import os


class Failure(Exception):
    """The work could not be done, and the message says why."""

    status = 1


class InputError(Failure, ValueError):
    """The data, an option or a path cannot be used."""

    status = 2


class Stopped(Failure):
    """A signal stopped the work, and running the command again carries it on."""

    status = 75


def reason(error: Exception) -> str:
    """The system's own words for an error that has a number; libraries wrap them in much else."""
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
