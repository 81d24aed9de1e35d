"""Conversion of a public function's parameters to cyclopts parameters."""

import inspect
import os
import sys
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from cyclopts import Group, Parameter, Token, validators

from acinus.cli.command import COMMA_SEPARATED_PARAMETERS, Command
from acinus.utils.names import split_names

LIST_TYPES = (Sequence, Iterable, list, tuple)
MUTUALLY_EXCLUSIVE_GROUP = Group(validator=validators.MutuallyExclusive())  # type: ignore[no-untyped-call]
OPTIONS_GROUP = Group("Options")


def build_cli_signature(command: Command) -> inspect.Signature:
    """Return the signature that cyclopts parses for `command`: positional parameters first, then flags."""
    flag_names = [name for name in command.parameters if name not in (*command.positional, "progress")]
    parameters = [_convert_parameter(command, name) for name in (*command.positional, *flag_names)]
    if command.to_json:
        parameters.append(_build_switch("json", "Print JSON."))
    if "progress" in command.parameters:
        parameters.append(_build_switch("quiet", "Show no progress, only results, warnings and errors."))
    return inspect.Signature(parameters)


def list_repeatable_flags(command: Command) -> list[str]:
    """Return the flags of `command` that take one item of a list each, so that several need repeating."""
    flags = []
    for name, parameter in command.parameters.items():
        if name in command.positional or name in COMMA_SEPARATED_PARAMETERS:
            continue
        item_types = _get_item_types(list(_iter_union_members(_evaluate_annotation(command, parameter))))
        if item_types and float not in item_types:
            flags.append(command.get_flag(name))
    return flags


def _build_switch(name: str, help_text: str) -> inspect.Parameter:
    settings = Parameter(
        help=help_text, negative=(), show_default=False, allow_repeating=True, group=OPTIONS_GROUP
    )
    annotation = Annotated[bool, settings]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation)


def _convert_parameter(command: Command, name: str) -> inspect.Parameter:
    """Return the public function's parameter `name`, annotated with its command-line type and flag."""
    parameter = command.parameters[name]
    cli_type, settings = _infer_cli_type(name, _evaluate_annotation(command, parameter))
    annotation: object
    if name in command.positional:
        annotation = Annotated[cli_type, settings]
        return parameter.replace(kind=inspect.Parameter.POSITIONAL_ONLY, annotation=annotation)

    is_required = name in command.required or parameter.default is inspect.Parameter.empty
    has_printable_default = type(parameter.default) in (int, float, str)
    has_negative_flag = parameter.default is True or name in command.clearable
    groups = [OPTIONS_GROUP]
    if name in command.mutually_exclusive:
        groups.append(MUTUALLY_EXCLUSIVE_GROUP)
    flag_settings = Parameter(
        name=command.get_flag(name),
        negative=command.get_negative_flag(name) if has_negative_flag else (),
        show_default=str(parameter.default) if has_printable_default else False,
        allow_repeating=True,
        group=groups,
    )
    # The function applies its own default, so the parser's is None for every optional flag.
    default = inspect.Parameter.empty if is_required else None
    annotation = Annotated[cli_type | None, settings, flag_settings]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _evaluate_annotation(command: Command, parameter: inspect.Parameter) -> object:
    """Return a parameter's type. Names imported only for type checking stay forward references."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    module = sys.modules[command.function.__module__]
    return ForwardRef(parameter.annotation).evaluate(globals=vars(module), format=Format.FORWARDREF)


def _iter_union_members(annotation: object) -> Iterator[object]:
    if isinstance(annotation, TypeAliasType):
        yield from _iter_union_members(annotation.__value__)
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _iter_union_members(member)
    else:
        yield annotation


def _get_item_types(members: Sequence[object]) -> list[object]:
    """Return the types of the items of those `members` that are lists."""
    return [
        item_type
        for member in members
        if get_origin(member) in LIST_TYPES
        for item_type in _iter_union_members(get_args(member)[0])
    ]


def _infer_cli_type(name: str, annotation: object) -> tuple[Any, Parameter]:
    """Return the type that cyclopts binds for an annotation, and how it converts the tokens.

    Text is never interpreted: without a converter, cyclopts would read "none" as None and "[a]" as JSON.
    """
    members = list(_iter_union_members(annotation))
    item_types = _get_item_types(members)
    choices = [choice for member in members if get_origin(member) is Literal for choice in get_args(member)]
    if bool in members:
        return bool, Parameter()
    if choices:
        return str, Parameter(converter=partial(_convert_choice, choices), metavar="|".join(choices))
    if float in item_types:
        return list[Any], _build_list_settings(_split_numbers, "X,Y,...")
    if float in _get_item_types(item_types):
        return list[Any], _build_list_settings(lambda text: [_split_numbers(text)], "X,Y")
    if name in COMMA_SEPARATED_PARAMETERS:
        return list[Any], _build_list_settings(split_names, "A,B")
    if item_types:
        return list[Any], _build_list_settings(lambda text: [text], _get_text_metavar(name, item_types))
    if float in members:
        return float, Parameter(metavar="X")
    if int in members:
        return int, Parameter(converter=_convert_integer, metavar="N")
    return str, Parameter(
        converter=lambda _, tokens: tokens[-1].value, metavar=_get_text_metavar(name, members)
    )


def _get_text_metavar(name: str, members: Sequence[object]) -> str:
    if name in ("model", "start_from", "recipe"):
        return "NAME|PATH"
    return "PATH" if any(get_origin(member) is os.PathLike for member in members) else "TEXT"


def _build_list_settings(split_value: Callable[[str], Iterable[object]], metavar: str) -> Parameter:
    """Return the settings of a list parameter, whose items are `split_value(token)` of each token in turn."""

    def convert_tokens(_: object, tokens: Sequence[Token]) -> list[object]:
        return [item for token in tokens for item in split_value(token.value)]

    return Parameter(converter=convert_tokens, metavar=metavar, json_list=False)


def _split_numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _convert_integer(_: object, tokens: Sequence[Token]) -> int:
    """Return the last token as an integer. The default converter would round "1.5" to 2."""
    text = tokens[-1].value
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"expected an integer, not {text!r}") from None


def _convert_choice(choices: Sequence[str], _: object, tokens: Sequence[Token]) -> str:
    choice = tokens[-1].value.lower()
    if choice not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    return choice
