"""Exceptions for expected failures, with the exit codes of the BIDS execution specification.

A message names the file or option, the problem, and how to fix it.
"""


class AppError(Exception):
    """Base class of the failures that the command reports as one message, with no traceback."""

    exit_code = 1


# The Boutiques descriptor uses the docstring of each subclass to describe its exit code.


class DatasetError(AppError):
    """The input directory is not a supported dataset."""

    exit_code = 16


class NoMatchError(AppError):
    """The filters match nothing."""

    exit_code = 18


class UsageError(AppError):
    """An option or argument is invalid, or cannot be applied."""

    exit_code = 64


class DataError(AppError):
    """An input file has invalid contents."""

    exit_code = 65


class MissingInputError(AppError):
    """An input file or directory is missing or unreadable."""

    exit_code = 66


class OutputError(AppError):
    """An output cannot be written."""

    exit_code = 73
