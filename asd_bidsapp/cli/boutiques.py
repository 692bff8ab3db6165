"""The Boutiques descriptor of the BIDS execution specification, generated from the parser."""

import argparse
import json
import math
from typing import Any

from asd_bidsapp import __version__
from asd_bidsapp.cli.argument_types import BoundedNumber, parse_path
from asd_bidsapp.errors import AppError

RESERVED_INPUT_IDS = {
    "bids_dir": "InputDataset",
    "output_dir": "OutputLocation",
    "participant_label": "SubjectLabel",
    "task_id": "TaskLabel",
    "version": "ToolVersion",
}
"""The input IDs that the specification prescribes, by argument name."""


class PrintDescriptorAction(argparse.Action):
    """The argparse action of `--bids-exec-spec`."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        """Print the descriptor of `parser` as JSON, and exit."""
        print(json.dumps(build_descriptor(parser), indent=2))
        parser.exit()


def build_descriptor(parser: argparse.ArgumentParser) -> dict[str, Any]:
    """Return the Boutiques descriptor of `parser`, without its hidden options."""
    visible_actions = [
        action
        for action in parser._actions
        if action.help != argparse.SUPPRESS and not isinstance(action, PrintDescriptorAction)
    ]
    # Positional arguments go first, so that an option with nargs="+" cannot consume them.
    visible_actions.sort(key=lambda action: bool(action.option_strings))
    inputs = [_describe_input(action) for action in visible_actions]
    return {
        "name": parser.prog,
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [{"id": "Outputs", "name": "outputs", "path-template": "[OutputLocation]"}],
        "error-codes": [
            {"code": error.exit_code, "description": error.__doc__}
            for error in AppError.__subclasses__()
            if error.__module__ == AppError.__module__
        ],
        "custom": {"BIDSAppSpecVersion": "0.0.1"},
    }


def _describe_input(action: argparse.Action) -> dict[str, Any]:
    flag = next((name for name in action.option_strings if name.startswith("--")), None)
    option_name = flag[2:].replace("-", "_") if flag else action.dest
    identifier = RESERVED_INPUT_IDS.get(option_name, option_name.title().replace("_", ""))
    return {
        "id": identifier,
        "name": option_name.replace("_", " "),
        "description": action.help,
        "value-key": f"[{identifier}]",
        "optional": not action.required,
        **({"command-line-flag": flag} if flag else {}),
        **_describe_type(action, identifier),
        **_describe_list_length(action, identifier),
    }


def _describe_type(action: argparse.Action, identifier: str) -> dict[str, Any]:
    if action.nargs == 0:
        return {"type": "Flag"}
    if isinstance(bounded := action.type, BoundedNumber):
        maximum = {"maximum": bounded.maximum} if math.isfinite(bounded.maximum) else {}
        return {
            "type": "Number",
            "integer": bounded.number_type is int,
            "minimum": bounded.minimum,
            **maximum,
        }
    if identifier == "AnalysisLevel":  # the specification's names for participant and group
        return {"type": "String", "value-choices": ["subject", "dataset"]}
    if action.choices:
        return {"type": "String", "value-choices": list(action.choices)}
    # In Boutiques, a File must exist before the run.
    is_file = action.type is parse_path and identifier not in ("OutputLocation", "WorkDir")
    return {"type": "File" if is_file else "String"}


def _describe_list_length(action: argparse.Action, identifier: str) -> dict[str, Any]:
    if action.nargs == "+":
        return {"list": True, "min-list-entries": 1}
    if count := 1 if identifier == "InputDataset" else action.nargs:
        return {"list": True, "min-list-entries": count, "max-list-entries": count}
    return {}
