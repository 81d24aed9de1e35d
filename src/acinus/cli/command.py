"""What a command adds to the signature and docstring of its public function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import acinus

# Flags are named after their parameters, except these. A flag that may be repeated is singular.
FLAG_BY_PARAMETER = {
    "channels": "--channel",
    "encoders": "--encoder",
    "groups": "--group",
    "start_from": "--from",
    "thresholds": "--threshold",
}
# Parameters whose flag takes several names separated by commas. Lists of numbers are always split.
COMMA_SEPARATED_PARAMETERS = frozenset(
    {"by", "classes", "correlate", "covariates", "encoders", "pooled", "within", "without"}
)


@dataclass(frozen=True)
class Command:
    """A subcommand of `acinus`.

    Attributes:
        name: The words that select it, such as "analyze" or "signature fit".
        function_name: The public function that it calls.
        positional: The parameters given by position, in order. All others become flags.
        printer: The "module:function" in `acinus.cli.commands` that prints the result as text. It receives
            the result and the function's arguments, and is imported only when needed.
        to_json: Converts the result to JSON data. If set, the command has `--json`.
        flag_overrides: Flag names that apply to this command only, by parameter.
        required: Parameters that are optional in Python but required on the command line.
        clearable: List parameters that also have a `--no-NAME` flag, which passes an empty list.
        mutually_exclusive: Parameters of which at most one may be given.
    """

    name: str
    function_name: str
    positional: tuple[str, ...]
    printer: str
    to_json: Callable[[Any], object] | None = None
    flag_overrides: Mapping[str, str] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    clearable: tuple[str, ...] = ()
    mutually_exclusive: tuple[str, ...] = ()

    @property
    def function(self) -> Callable[..., Any]:
        """The public function."""
        function: Callable[..., Any] = getattr(acinus, self.function_name)
        return function

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """The public function's parameters, by name."""
        return inspect.signature(self.function).parameters

    def get_flag(self, parameter_name: str) -> str:
        """Return a parameter's flag, or its placeholder in the usage line if it is positional."""
        if parameter_name in self.positional:
            return parameter_name.upper()
        flag = self.flag_overrides.get(parameter_name) or FLAG_BY_PARAMETER.get(parameter_name)
        return flag or f"--{parameter_name.replace('_', '-')}"

    def get_negative_flag(self, parameter_name: str) -> str:
        """Return the flag that passes False or an empty list for a parameter."""
        return self.get_flag(parameter_name).replace("--", "--no-", 1)
