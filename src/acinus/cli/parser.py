"""The cyclopts application, derived from the signatures and docstrings of the public functions."""

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from cyclopts import App

import acinus
from acinus.cli.command import Command
from acinus.cli.commands import COMMANDS, SUMMARY_BY_COMMAND_GROUP
from acinus.cli.options import build_cli_signature, list_repeatable_flags
from acinus.errors import replace_parameter_references

# A line break inside a docstring's paragraph, or inside the description of one of its parameters.
SOFT_LINE_BREAK = re.compile(r"(?<=\S)\n(?: {8,})?(?=\S)")

type Invocation = tuple[Command, dict[str, Any]]


def parse_command_line(argv: Sequence[str]) -> Invocation | None:
    """Parse the arguments of `acinus`.

    Returns:
        The command and the arguments that were given, by parameter name, so that each default is defined
        only by the public function. None if help or the version was printed instead.

    Raises:
        cyclopts.CycloptsError: If the command line is invalid.
    """
    selected_commands = [command for command in COMMANDS if command.name.split()[0] in argv[:1]]
    app = _build_app(selected_commands or COMMANDS)
    invocation: Invocation | None = app(
        list(argv), exit_on_error=False, print_error=False, result_action="return_value"
    )
    return invocation


def replace_parameters_with_flags(message: str, command: Command | None = None) -> str:
    """Replace the parameters that `message` names in backticks with flags, preferring those of `command`."""
    commands = (command, *COMMANDS) if command else COMMANDS
    return replace_parameter_references(message, partial(_format_flag, commands))


def _format_flag(commands: Sequence[Command], parameter_name: str, value_source: str | None) -> str | None:
    """Return a parameter as it is typed, with its value if there is one, or None if no command has it."""
    command = next((command for command in commands if parameter_name in command.parameters), None)
    if command is None:
        return None
    flag = command.get_flag(parameter_name)
    if value_source in (None, "True"):
        return flag
    if value_source in ("False", "[]", "()"):
        return command.get_negative_flag(parameter_name)
    value = value_source
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(str(value_source))
    if isinstance(value, list | tuple):
        return f"{flag} {','.join(map(str, value))}"
    return f"{flag} {value}"


def _build_app(commands: Sequence[Command]) -> App:
    app = App(
        name="acinus",
        help=acinus.__doc__,
        version=f"acinus {acinus.__version__}",
        help_format="plaintext",
        version_format="plaintext",
    )
    for index, command in enumerate(commands):
        group_name, _, name = command.name.rpartition(" ")
        if group_name and group_name not in app:
            app.command(App(name=group_name, help=SUMMARY_BY_COMMAND_GROUP[group_name], sort_key=index))
        parent_app = app[group_name] if group_name else app
        parent_app.command(_build_handler(command), name=name, sort_key=index)
    return app


def _build_handler(command: Command) -> Callable[..., Invocation]:
    """Return a function with the command's signature and help that only collects its arguments."""
    signature = build_cli_signature(command)

    def collect_arguments(*args: object, **kwargs: object) -> Invocation:
        return command, signature.bind(*args, **kwargs).arguments

    collect_arguments.__signature__ = signature  # type: ignore[attr-defined]
    collect_arguments.__annotations__ = {
        name: parameter.annotation for name, parameter in signature.parameters.items()
    }
    help_text = SOFT_LINE_BREAK.sub(" ", inspect.getdoc(command.function) or "")
    if repeatable_flags := list_repeatable_flags(command):
        note = f"Repeat an option to give several items: {', '.join(repeatable_flags)}."
        help_text = help_text.replace("\n\nArgs:", f"\n\n{note}\n\nArgs:")
    collect_arguments.__doc__ = replace_parameters_with_flags(help_text, command)
    return collect_arguments
