"""The argument parser class, and the argparse types for paths and numbers."""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

from asd_bidsapp.errors import UsageError

Number = TypeVar("Number", int, float)


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors have the exit code of the BIDS execution specification."""

    def error(self, message: str) -> NoReturn:
        """Raise `UsageError` instead of exiting."""
        raise UsageError(f"{message}. See {self.prog} --help.")


def parse_path(text: str) -> Path:
    """Return `text` as an absolute path, with `~` expanded."""
    # Symbolic links are not resolved, because DataLad's point to hashed file names.
    return Path(text).expanduser().absolute()


@dataclass(frozen=True)
class BoundedNumber(Generic[Number]):
    """An argparse type for a number in an inclusive range, which the Boutiques descriptor reads."""

    number_type: type[Number]
    minimum: float
    maximum: float = math.inf

    def __call__(self, text: str) -> Number:
        """Parse `text`, or raise `ArgumentTypeError` if it is invalid or out of range."""
        try:
            value = self.number_type(text)
        except ValueError:
            expected = "an integer" if self.number_type is int else "a number"
            raise argparse.ArgumentTypeError(f"'{text}' is not {expected}") from None
        if not self.minimum <= value <= self.maximum:
            bounds = (
                f"{self.minimum} or more"
                if math.isinf(self.maximum)
                else f"from {self.minimum} to {self.maximum}"
            )
            raise argparse.ArgumentTypeError(f"{text} is not {bounds}")
        return value
