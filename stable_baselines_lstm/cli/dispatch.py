"""From the words of a command to its exit status."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .._engine import checks
from .._engine.parallel.launcher import launcher_rank
from .._version import __version__
from . import compare, evaluate, export, flags, play, plot, train, tune
from .errors import PROGRAM, Failure, UsageError

_COMMANDS = {one.__name__.rpartition(".")[2]: one for one in (train, tune, evaluate, play, plot, compare, export)}
_EXAMPLES = f"""\
a first run:
  {PROGRAM} train PPO1 CartPoleNoVelocity-v1 --out runs/first
  {PROGRAM} evaluate runs/first

`{PROGRAM} COMMAND --help` lists a command's options."""
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def _print_message(self, message: str, file: Any = None) -> None:
        if launcher_rank() == 0:
            super()._print_message(message, file)


def main(words: Sequence[str] | None = None) -> int:
    """Run a command, by default the process's own, and return its exit status."""
    words = list(sys.argv[1:] if words is None else words)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            _run(words)
        except Failure as failure:
            if "--traceback" in words and launcher_rank() == 0:
                raise
            _say("error", failure)
            return failure.status
        except KeyboardInterrupt:
            return 130
    return 0


def _run(words: list[str]) -> None:
    top = _Parser(prog=PROGRAM, description="Train, tune, score and export agents with memory.", epilog=_EXAMPLES)
    top.add_argument("--version", action="version", version=f"stable_baselines_lstm {__version__}")
    listing = top.add_subparsers(title="commands", metavar="COMMAND")
    parsers = {}
    for name, command in _COMMANDS.items():
        summary = (command.__doc__ or "").partition("\n")[0]
        parsers[name] = listing.add_parser(name, help=summary, description=command.__doc__)
        command.add_arguments(parsers[name])
        parsers[name].add_argument("--traceback", action="store_true", help="show where an error came from")
    if not words or words[0].startswith("-"):
        top.parse_args(words[:1] or ["--help"])
    name, *rest = words
    if name not in _COMMANDS:
        raise UsageError(checks.unknown("command", name, _COMMANDS))
    arguments = flags.parse(parsers[name], rest)
    # Only training has work for every rank. Tuning asks MPI how many there are, which all must do.
    if name in ("train", "tune") or launcher_rank() == 0:
        _COMMANDS[name].run(arguments)


def _say(kind: str, message: object) -> None:
    if launcher_rank() == 0:
        line = " ".join(_COLOUR.sub("", str(message)).removeprefix("WARN: ").splitlines())
        print(f"{PROGRAM}: {kind}: {line}", file=sys.stderr)
