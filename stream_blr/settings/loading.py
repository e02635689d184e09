"""Loads the settings from the defaults, a YAML file and the environment, each overriding the one before.

A variable such as STREAM_BLR_MODEL__KIND overrides one key, and leaves the rest of its section as the file has it.
Whatever is wrong ends in a `UsageError` of one sentence, which names the file or the variable that is at fault.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import EnvSettingsSource

from stream_blr.errors import UsageError
from stream_blr.settings.charset import encoding_of
from stream_blr.settings.problems import KeyPath, explain, known_keys, unknown_key
from stream_blr.settings.schema import Settings
from stream_blr.settings.split_secrets import find_split_secret
from stream_blr.settings.yaml_text import AfterSecret, Unquoted, YamlError, guess_types, parse_yaml

DEFAULT_FILE = Path("config.yaml")
_PREFIX = "STREAM_BLR_"
_MAX_FILE_BYTES = 16 * 2**20


def load_settings(path: Path | None) -> Settings:
    """Load a file and then the environment. Without a path, the file is `config.yaml` if there is one."""
    path = _settings_file(path)
    given = {} if path is None else _read_file(path)
    variables = _Environment().override(given)
    return _validated(given, path, variables)


def _settings_file(named: Path | None) -> Path | None:
    """Return the file to read, if any. A broken link counts as a file, so that it is reported and not passed over."""
    return DEFAULT_FILE if named is None and os.path.lexists(DEFAULT_FILE) else named


def files_behind(settings: Settings, path: Path | None) -> list[Path]:
    """List the settings files, the default one included, and those that the settings name, such as keys and schemas."""
    sections = settings.kafka, settings.schema_registry, settings.input, settings.reference
    named = [value for section in sections if section for _, value in section]
    return [each for each in (path, _settings_file(None), *named) if isinstance(each, Path)]


def settings_from(source: Mapping[str, Any] | str | os.PathLike[str]) -> Settings:
    """Load the settings from a mapping or a file alone, without the environment."""
    if isinstance(source, Mapping):
        return _validated(_plain(source), None, {})
    path = Path(source)
    return _validated(_read_file(path), path, {})


def _validated(given: dict[str, Any], path: Path | None, variables: dict[KeyPath, str]) -> Settings:
    """Build the settings from what was given. The path and the variables serve to say where a problem came from."""
    if split_secret := find_split_secret(given):
        raise _with_origin(*split_secret, path, variables)
    given = {name: section for name, section in _without_blanks(given, ()).items() if section != {}}
    kafka = given.get("kafka")
    if isinstance(kafka, dict) and "client_options" in kafka:
        kafka["client_options"] = guess_types(kafka["client_options"])
    try:
        return Settings.model_validate(_plain(given))
    except ValidationError as error:
        setting, problem = explain(error, given)
    # Raised outside the handler, so that no traceback can show pydantic's error.
    raise _with_origin(setting, problem, path, variables)


def _with_origin(setting: KeyPath, problem: str, path: Path | None, variables: dict[KeyPath, str]) -> UsageError:
    """Return the error for a problem with a setting, headed by the file or the variables that gave the setting."""
    origins = [name for keys, name in variables.items() if setting[: len(keys)] == keys]
    if not origins:
        # A rule that ties several settings together can be broken from either side.
        origins = [str(path)] if path else []
        origins += [name for keys, name in variables.items() if setting[:1] in ((), keys[:1])]
    return UsageError(f"{', '.join(origins)}: {problem}" if origins else problem)


def _read_file(path: Path) -> dict[str, Any]:
    """Return a settings file's sections by name, with their content not yet validated."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise UsageError(f"{path} is too large to be a settings file")
        given = parse_yaml(content.decode(encoding_of(content, "cp1252")))
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: cannot tell its encoding; save it as UTF-8") from None
    except YamlError as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(given, dict | None):
        raise UsageError(f"{path} must hold sections such as `input:` and `model:`")
    for section in given or {}:
        if section not in Settings.model_fields:
            raise UsageError(f"{path}: {unknown_key([section])}")
    return given or {}


class _Environment(EnvSettingsSource):
    """The variables that are settings. The base class knows which settings take a list or a mapping."""

    def __init__(self) -> None:
        # Case matters in the user's own names, such as the Param of STREAM_BLR_INPUT__WHERE__Param.
        super().__init__(Settings, case_sensitive=True, env_ignore_empty=True)

    def override(self, given: dict[str, Any]) -> dict[KeyPath, str]:
        """Put each variable's value into `given`, and return the variables' names by the setting that each gives."""
        # Kubernetes injects names such as STREAM_BLR_PORT, so only those with __ are settings.
        names = [name for name in self.env_vars if name.upper().startswith(_PREFIX) and "__" in name]
        variables: dict[KeyPath, str] = {}
        # A variable for a whole mapping goes first, so that one for a single entry of it overrides that entry.
        for name in sorted(names, key=lambda name: (name.count("__"), name)):
            keys = _keys_of(name)
            holder = given
            for key in keys[:-1]:
                if not isinstance(holder.get(key), dict):
                    holder[key] = {}
                holder = holder[key]
            holder[keys[-1]] = self._value_of(name, keys)
            variables[keys] = name
        return variables

    def _value_of(self, name: str, keys: tuple[str, ...]) -> Any:
        """Return a variable's value as a file would give it: None, unquoted text, a list or a mapping."""
        text = self.env_vars[name]
        if text == "null":
            return None
        variable = {_PREFIX + "__".join(keys): text}
        try:
            value: Any = self.explode_env_vars(keys[0], Settings.model_fields[keys[0]], variable)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        for key in keys[1:]:
            value = value[key]
        return Unquoted(value) if isinstance(value, str) else value

    def decode_complex_value(self, field_name: str, field: FieldInfo, value: Any) -> Any:
        """Parse a value that is written as a list or a mapping. The base class calls this."""
        starts_with_bracket = re.match(r"\s*[\[{]", value)
        is_ipv6_address = re.match(r"\[[0-9a-fA-F.]*:[0-9a-fA-F:.]+\]", value)
        if not starts_with_bracket or is_ipv6_address:
            return value
        try:
            return parse_yaml(value)
        except YamlError:
            # The base class would swallow a ValueError, and take a broken list for a field's name.
            raise UsageError("not a valid list or mapping; write it as [a, b] or {name: value}") from None


def _keys_of(variable: str) -> tuple[str, ...]:
    """Return the path of the setting that a variable names, or refuse a variable that names none."""
    keys: list[str] = []
    for part in variable[len(_PREFIX) :].split("__"):
        known = known_keys(keys)
        if known is not None and part.lower() not in known:
            raise UsageError(f"{variable}: {unknown_key([*keys, part.lower()])}")
        is_users_own_name = known is None and keys != ["kafka", "client_options"]
        keys.append(part if is_users_own_name else part.lower())
    return tuple(keys)


# A null here has the default too, but it also says that an unused column is rightly unused.
_TELLING_NULLS = {("input", "time"), ("input", "sensor"), ("reference", "time"), ("reference", "site")}


def _without_blanks(value: Any, path: KeyPath) -> Any:
    """Leave out each setting that is null or empty, so that it has its default. Other keys stay, to be judged."""
    if not isinstance(value, dict):
        return value
    known = known_keys(path) or []
    return {
        key: _without_blanks(item, (*path, key))
        for key, item in value.items()
        if item is not None or key not in known or (*path, key) in _TELLING_NULLS
    }


def _plain(value: Any) -> Any:
    """Return a copy that is made of plain dicts, lists and text, without the marks that `yaml_text.py` adds."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Unquoted | AfterSecret) else value
