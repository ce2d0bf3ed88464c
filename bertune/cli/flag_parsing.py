"""absl flags whose types and defaults come from the fields of settings dataclasses."""

import dataclasses
import math
import textwrap
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from bertune import storage
from bertune.errors import InputError

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class Flag:
    """What a field does not say. `shown_default` is the original's default for a field that is None until given."""

    help: str
    minimum: float | None = None
    maximum: float | None = None
    choices: Sequence[str] = ()
    shown_default: Any = None


Sections = Mapping[str, Mapping[str, Flag]]


def _flag_fields(settings_class: Any) -> list["dataclasses.Field[Any]"]:
    return [field for field in dataclasses.fields(settings_class) if field.metadata.get("is_flag", True)]


def _leaves(settings_class: type) -> dict[str, tuple[Any, Any]]:
    """Flag name -> (type, default), through nested dataclasses."""
    leaves: dict[str, tuple[Any, Any]] = {}
    for field in _flag_fields(settings_class):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            leaves |= _leaves(field.type)
        else:
            default = None if field.default is dataclasses.MISSING else field.default
            leaves[field.name] = ((typing.get_args(field.type) or (field.type,))[0], default)
    return leaves


class FlagSet:
    """A command's flags. They stay out of absl's global `FLAGS`, where a user's own may live."""

    def __init__(self, settings_class: type, sections: Sections) -> None:
        self._sections = sections
        self.bare_arguments: list[str] = []
        self._flags = {name: flag for section in sections.values() for name, flag in section.items()}
        self.values = flags.FlagValues()  # type: ignore[no-untyped-call]
        self._leaves = _leaves(settings_class)
        for name, (kind, default) in self._leaves.items():
            flag = self._flags[name]
            default = default if flag.shown_default is None else flag.shown_default
            if flag.choices:
                flags.DEFINE_enum(name, default, flag.choices, flag.help, flag_values=self.values)
            else:
                definers: dict[Any, Any] = {
                    bool: flags.DEFINE_bool,
                    int: flags.DEFINE_integer,
                    float: flags.DEFINE_float,
                }
                definers.get(kind, flags.DEFINE_string)(name, default, flag.help, flag_values=self.values)

    def add_alias(self, alias: str, name: str) -> None:
        self.values[alias] = self.values[name]

    def parse(self, arguments: Sequence[str], bare: str | None = None) -> None:
        """One argument that is no flag may stand for the flag `bare`. If that is no flag, all are `bare_arguments`."""
        try:
            _, *strays = self.values(["bertune", *map(_with_local_flag_file, ["", *arguments], arguments)])
        except flags.Error as error:
            raise InputError(f"{str(error).rstrip('.')}. See --help.") from None
        except UnicodeDecodeError:
            raise InputError("A --flagfile is not UTF-8 text. Save it as UTF-8.") from None
        if bare and bare not in self._leaves:
            self.bare_arguments, strays = strays, []
        if strays and bare and not self.is_given(bare):
            self.values[bare].parse(strays.pop(0))
        if strays:
            raise InputError(f"{strays[0]!r} is not a flag. Write --name=value; for a switch, --name or --noname.")
        for name in self._leaves:
            _check_range(name, self.values[name].value, self._flags[name])

    def is_given(self, name: str) -> bool:
        return bool(self.values[name].present)

    def build(self, settings_class: type[Settings]) -> Settings:
        given: dict[str, Any] = {}
        for field in _flag_fields(settings_class):
            if field.name not in self._leaves:
                given[field.name] = self.build(field.type)  # type: ignore[arg-type]
            # An unset shell variable makes `--flag=`, which the original took as not given.
            elif self.is_given(field.name) and (value := self.values[field.name].value) != "":
                given[field.name] = storage.mapped_path(str(value)) if self._leaves[field.name][0] is Path else value
        return settings_class(**given)

    def help_text(self) -> str:
        lines = []
        for title, section in self._sections.items():
            lines += ["", f"{title}:"]
            for name, flag in section.items():
                default = self.values[name].default
                spelling = f"--[no]{name}" if self.values[name].boolean else f"--{name}"
                lines.append(f"  {spelling}" + ("" if default is None else f" (default: {default})"))
                lines += textwrap.wrap(flag.help, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        return "\n".join(lines)


def _with_local_flag_file(previous: str, argument: str) -> str:
    name, _, value = argument.partition("=")
    if name.lstrip("-") == "flagfile" and value:
        return f"{name}={storage.local_path(value)}"
    return str(storage.local_path(argument)) if previous in ("-flagfile", "--flagfile") else argument


def _check_range(name: str, value: Any, flag: Flag) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"--{name} must be a finite number, not {value}.")
    if value is not None and flag.minimum is not None and value < flag.minimum:
        raise InputError(f"--{name} must be at least {flag.minimum}, not {value}.")
    if value is not None and flag.maximum is not None and value > flag.maximum:
        raise InputError(f"--{name} must be at most {flag.maximum}, not {value}.")
