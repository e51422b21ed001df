"""Declare, validate and serialize settings. One field defines a keyword, its flag, help and TOML key."""

import difflib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

import msgspec
import numpy as np

from jaxvec.core import gensim_names
from jaxvec.core.errors import InputError
from jaxvec.text.spelling import CUSTOM

if TYPE_CHECKING:

    class Auto[Value]:
        """The type of a setting that takes a `Value` or None, and is a `Value` once it is resolved."""

        def __get__(self, settings: object, owner: object = None) -> Value: ...
        def __set__(self, settings: object, value: Value | None) -> None: ...

else:
    type Auto[Value] = Value | None

_TRAINING_ONLY_SETTINGS = (
    "tokenizer",
    "optimizer",
    "penalty",
    "ngrams",
    "jamo",
    "buckets",
    "workers",
    "batch_size",
)


class FieldSpec(NamedTuple):
    """The specification of one setting."""

    help: str
    default: Any  # None if there is none, or if it depends on the corpus.
    minimum: float | None
    maximum: float | None
    requires: str  # The name of another setting, without which this one has no effect.
    is_custom: Callable[[Any], bool] | None  # Recognizes a user-defined object, such as a function.


@dataclass_transform(kw_only_default=True)
def define_settings[Settings](settings_class: type[Settings]) -> type[Settings]:
    """Make a frozen, keyword-only dataclass. mypy would ignore `Auto.__get__` if it knew of the freezing."""
    return dataclass(frozen=True, kw_only=True)(settings_class)


def declare_setting(
    help: str,
    default: Any = None,
    minimum: float | None = None,
    maximum: float | None = None,
    requires: str = "",
    is_custom: Callable[[Any], bool] | None = None,
) -> Any:
    """Return a dataclass field that is None until it is set or resolved."""
    return field(
        default=None, metadata={"spec": FieldSpec(help, default, minimum, maximum, requires, is_custom)}
    )


def get_field_specs(settings_class: Any) -> dict[str, FieldSpec]:
    """Return the spec of each field of `settings_class`, with that class's defaults."""
    declared = {item.name: item.metadata["spec"] for item in fields(settings_class)}
    return {
        name: spec._replace(default=settings_class.defaults.get(name, spec.default))
        for name, spec in declared.items()
    }


def get_data_type(settings_class: Any, name: str) -> Any:
    """Return the type of setting `name` in flags and files. It is first in the annotation."""
    value_type = get_args(settings_class.__dataclass_fields__[name].type)[0]
    return get_args(value_type)[0] if get_origin(value_type) is Union else value_type


def format_setting_name(name: str) -> str:
    """Format the setting `name` for a message, as both its keyword and its flag."""
    return f"{name} (--{name.replace('_', '-')})"


def get_explicit_settings(settings: Any) -> dict[str, Any]:
    """Return the values of `settings` that are not None."""
    return {name: value for name, value in vars(settings).items() if value is not None}


def fill_defaults[Settings: Any](settings: Settings, **defaults: Any) -> Settings:
    """Return a copy of `settings` in which `defaults` replace the values that are None."""
    return replace(settings, **defaults | get_explicit_settings(settings))


def apply_static_defaults[Settings: Any](settings: Settings) -> Settings:
    """Return a copy of `settings` with every default that does not depend on the corpus."""
    for name, spec in get_field_specs(settings).items():
        if not spec.requires or getattr(settings, spec.requires):
            settings = (
                fill_defaults(settings, **{name: spec.default}) if spec.default is not None else settings
            )
    return settings


def serialize_settings(settings: Any) -> dict[str, Any]:
    """Return `settings` as JSON values, omitting those that do not affect the model."""

    def convert_to_json(value: Any) -> Any:
        if type(value) is tuple:
            return list(value)
        return value if isinstance(value, str | int | float | None) else CUSTOM

    return {
        name: convert_to_json(getattr(settings, name))
        for name, spec in get_field_specs(settings).items()
        if name not in ("encoding", "memory") and (not spec.requires or getattr(settings, spec.requires))
    }


def restore_settings(settings_class: Any, recorded: dict[str, Any]) -> dict[str, Any]:
    """Return those of a model's `recorded` settings that are needed to use its tables, as keywords."""
    names = get_field_specs(settings_class).keys() - _TRAINING_ONLY_SETTINGS
    return {name: value for name, value in recorded.items() if name in names and value is not None}


def describe_unknown_setting(settings_class: Any, name: str) -> str | None:
    """Return an error message that suggests other names, or None if `settings_class` has `name`."""
    if name in (names := [item.name for item in fields(settings_class)]):
        return None
    suggestions = " or ".join(difflib.get_close_matches(name.lower(), names) or names)
    replacement = gensim_names.GENSIM_SETTING_EQUIVALENTS.get(name, suggestions)
    return f"{settings_class.name} has no setting {name!r}. Use {replacement}."


def validate_settings(settings: Any) -> None:
    """Check the type and range of each given setting, and store it as that type."""
    specs = get_field_specs(settings)
    for name, value in get_explicit_settings(settings).items():
        spec = specs[name]
        if not (spec.is_custom and spec.is_custom(value)):
            object.__setattr__(
                settings, name, _convert_value(name, value, get_data_type(settings, name), spec)
            )
        if spec.requires and value != spec.default and not getattr(settings, spec.requires):
            raise InputError(
                f"{format_setting_name(name)} has no effect without {format_setting_name(spec.requires)}"
            )


def _convert_value(name: str, value: Any, value_type: Any, spec: FieldSpec) -> Any:
    if get_origin(value_type) is tuple and isinstance(value, tuple | list) and len(value) == 2:
        return tuple(_convert_value(name, part, int, spec) for part in value)
    expected = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}.get(value_type)
    if get_origin(value_type) is Literal:
        expected = " or ".join(map(repr, get_args(value_type)))
    if value_type in (int, float):
        expected = f"{expected} of at least {spec.minimum}" + (
            f" and at most {spec.maximum:,}" if spec.maximum else ""
        )
        type_maximum = sys.maxsize if value_type is int else sys.float_info.max
        value_type = Annotated[value_type, msgspec.Meta(ge=spec.minimum, le=spec.maximum or type_maximum)]
    try:
        return msgspec.convert(value.item() if isinstance(value, np.generic) else value, value_type)
    except msgspec.ValidationError, TypeError:
        expected = expected or ("a function" if spec.is_custom else "two whole numbers")
        raise InputError(f"{format_setting_name(name)} must be {expected}, not {value!r}") from None
