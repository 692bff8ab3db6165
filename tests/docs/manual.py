"""Extract the commands from the manual, and run its tutorials."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CONTRIBUTING.md",
    *sorted((REPOSITORY_ROOT / "docs").rglob("*.md")),
]
TUTORIALS = ("first-study", "small-lab", "own-model")
"""In execution order: the first tutorial creates the study that the others use."""


def iterate_commands(page):
    """Yield the arguments of each asd-bidsapp command that starts a line of `page`."""
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"^ *(asd-bidsapp(?:-tools)? .*)", text, re.MULTILINE):
        if "[options]" not in line:
            yield shlex.split(line, comments=True)


def run_tutorial(tutorial, directory):
    """Run a tutorial's fenced blocks in `directory`. Indented blocks are not run."""
    text = (REPOSITORY_ROOT / "docs" / "tutorials" / f"{tutorial}.md").read_text()
    steps: list[list[str]] = []
    for language, code in re.findall(r"^```(bash|python)\n(.*?)^```", text, re.M | re.S):
        if steps and steps[-1][0] == language:  # consecutive blocks share their variables
            steps[-1][1] += code
        else:
            steps.append([language, code])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in steps:
        program = ["bash", "-ec"] if language == "bash" else [sys.executable, "-c"]
        subprocess.run([*program, code], cwd=directory, env=os.environ | {"PATH": path}, check=True)
