"""Read settings from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath
from jaxvec.settings.fields import describe_unknown_setting


def read_config(settings_class: type, path: StrPath) -> dict[str, Any]:
    """Return the settings in `path` as keywords of `settings_class`. A key is a flag or keyword name."""
    try:
        table = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, which TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    keywords = {}
    for key, value in table.items():
        if message := describe_unknown_setting(settings_class, name := key.replace("-", "_")):
            raise InputError(f"{path}: {message}")
        if name in keywords:
            raise InputError(f"{path} sets {name} twice. Remove one.")
        keywords[name] = value
    try:
        settings_class(**keywords)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return keywords
