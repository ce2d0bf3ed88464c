"""The arguments of `bertune tf1`: its own flags, then a script or `-m` and a module, then that program's own."""

import dataclasses
from collections.abc import Sequence

from bertune.cli.flag_parsing import FlagSet, refuse_strays
from bertune.errors import InputError
from bertune.runs.tool_settings import Tf1Settings


def own_arguments(arguments: Sequence[str]) -> Sequence[str]:
    """Those before the program."""
    flags, count = FlagSet(Tf1Settings).values, 0
    while count < len(arguments) and arguments[count].startswith("-") and arguments[count] != "-m":
        name = arguments[count].lstrip("-")
        takes_the_next = name == "flagfile" or (name in flags and not flags[name].boolean)
        count += 1 + takes_the_next
    return arguments[:count]


def parse(arguments: Sequence[str]) -> Tf1Settings:
    flag_set, own = FlagSet(Tf1Settings), own_arguments(arguments)
    refuse_strays(flag_set.parse(own))
    settings: Tf1Settings = flag_set.build()
    match arguments[len(own) :], settings.check_folder:
        case [], folder if folder:
            return settings
        case ["-m", module, *rest], None:
            return dataclasses.replace(settings, module=module, arguments=tuple(rest))
        case [script, *rest], None if script != "-m":
            return dataclasses.replace(settings, script=script, arguments=tuple(rest))
    raise InputError("Give one of these: a script, -m and a module, or --check and a folder. See --help.")
