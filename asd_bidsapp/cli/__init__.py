"""The command-line entry points: argument parsing, logging and exit codes."""
