"""A command whose flags are the fields of one dataclass."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bertune.cli import console, cpu_tuning
from bertune.cli.flag_parsing import Flag, FlagSet
from bertune.errors import InputError
from bertune.pipeline.progress import Progress


@dataclass(frozen=True)
class Tool:
    """`act` imports what it needs. A bare argument is the flag `bare`. `check` refuses or completes settings."""

    usage: str
    settings_class: type
    flags: Mapping[str, Flag]
    act: Callable[[Any, Progress], None]
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    bare: str | None = None
    check: Callable[[Any, FlagSet], Any] = lambda settings, _: settings
    needs_tensorflow: bool = True

    def flag_set(self) -> FlagSet:
        flag_set = FlagSet(self.settings_class, {"Flags": self.flags})
        for alias, name in self.aliases.items():
            flag_set.add_alias(alias, name)
        return flag_set

    def help_text(self) -> str:
        return f"usage: bertune {self.usage}\n{self.flag_set().help_text()}"

    def __call__(self, arguments: Sequence[str]) -> None:
        flag_set = self.flag_set()
        flag_set.parse(arguments, self.bare)
        for field in dataclasses.fields(self.settings_class):
            if field.default is dataclasses.MISSING and not flag_set.values[field.name].value:
                raise InputError(f"Pass --{field.name}.\nusage: bertune {self.usage}")
        settings = self.check(flag_set.build(self.settings_class), flag_set)
        if self.needs_tensorflow:
            cpu_tuning.apply()
            console.import_tensorflow_quietly()
        with console.logs_and_progress() as progress:
            self.act(settings, progress)
