"""Generate a command's flags from a settings class."""

from collections.abc import Callable, Sequence
from inspect import Parameter as Argument
from inspect import Signature
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from jaxvec.settings.config import read_config
from jaxvec.settings.fields import FieldSpec, get_data_type, get_field_specs
from jaxvec.settings.groups import Reading

Input = Annotated[
    str,
    Parameter(
        help="Text or tables, optionally compressed; directories; - for stdin; encoded text or counts.",
        required=True,
    ),
]
Config = Annotated[Path | None, Parameter(help="A TOML file of settings. Flags override it.")]
Quiet = Annotated[bool, Parameter(help="Show no progress.", show_default=False)]


def add_setting_flags(settings: type[Reading]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `**flags` by a flag for each setting.

    cyclopts passes only the flags that are on the command line, so only those override a config file.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *common_parameters, _ = Signature.from_callable(command).parameters.values()
        field_specs = (
            (name, get_data_type(settings, name), spec) for name, spec in get_field_specs(settings).items()
        )
        _set_signature(
            command,
            [
                *common_parameters,
                *(_create_flag(*field_spec) for field_spec in field_specs if field_spec[1] is not Callable),
            ],
        )
        return command

    return decorate


def hide_flags(command: Callable[..., None], *names: str) -> None:
    """Remove the parameters `names` from the flags of `command`. They keep their defaults."""
    _set_signature(
        command,
        [
            argument
            for argument in Signature.from_callable(command).parameters.values()
            if argument.name not in names
        ],
    )


def _set_signature(command: Callable[..., None], arguments: list[Argument]) -> None:
    command.__signature__ = Signature(arguments)  # type: ignore[attr-defined]
    command.__annotations__ = {argument.name: argument.annotation for argument in arguments}


def merge_config_and_flags(
    settings: type[Reading], config: Path | None, flags: dict[str, Any]
) -> dict[str, Any]:
    return (read_config(settings, config) if config else {}) | flags


def _create_flag(name: str, value_type: Any, spec: FieldSpec) -> Argument:
    value_type = str if name == "tokenizer" else value_type  # It may also be a path.
    parameter = Parameter(
        help=spec.help,
        negative="--no-" + name.replace("_", "-") if value_type is bool else (),
        group="Settings",
        show_default=spec.default is not None,
        converter=_parse_integer if value_type is int else None,
    )
    annotation = Annotated[value_type, parameter]
    return Argument(name, Argument.KEYWORD_ONLY, default=spec.default, annotation=annotation)


def _parse_integer(_: type, tokens: Sequence[Token]) -> float:
    """Parse an integer flag. cyclopts would round a fraction, so return it for validation to reject."""
    text = tokens[0].value
    if text.isdecimal():
        return int(text)  # Conversion to float would round a large integer.
    number = float(text)
    return int(number) if number.is_integer() else number
