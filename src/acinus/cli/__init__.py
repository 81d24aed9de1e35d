"""The `acinus` command. NumPy and the other large libraries are imported only after parsing."""

import io
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from cyclopts import CycloptsError

from acinus.cli.command import Command
from acinus.cli.parser import parse_command_line, replace_parameters_with_flags
from acinus.errors import AcinusError, SlidesFailedError

EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to the process's arguments, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The code page of a Windows pipe lacks most characters that a class or file name may contain.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        invocation = parse_command_line(sys.argv[1:] if argv is None else argv)
    except CycloptsError as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_USAGE_ERROR
    if invocation is None:
        return 0

    command, arguments = invocation
    try:
        _run_command(command, arguments)
    except SlidesFailedError as error:
        # Each failure was printed when it occurred.
        if error.finished_count:
            failure_count = len(error.failures)
            slide_count = failure_count + error.finished_count
            print(f"{failure_count} of {slide_count} slides failed; the rest are saved", file=sys.stderr)
        return EXIT_FAILURE
    except AcinusError as error:
        print(f"error: {replace_parameters_with_flags(str(error), command)}", file=sys.stderr)
        return EXIT_FAILURE
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        print(f"error: {message}", file=sys.stderr)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        print("Stopped; the unfinished slide or model was not saved.", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0


def _run_command(command: Command, arguments: dict[str, Any]) -> None:
    """Call the command's public function with `arguments`, and print its result."""
    from acinus.cli.terminal import TerminalProgress, print_json

    as_json = arguments.pop("json", False)
    with TerminalProgress(command, is_quiet=arguments.pop("quiet", False)) as progress:
        if "progress" in command.parameters:
            arguments["progress"] = progress
        result = command.function(**arguments)
    if as_json and command.to_json:
        print_json(command.to_json(result))
    else:
        pkgutil.resolve_name(f"acinus.cli.commands.{command.printer}")(result, arguments)
