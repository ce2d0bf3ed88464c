"""Finds the names in a folder's code that are not supplied, and runs none of it."""

import ast
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from bertune.errors import InputError
from bertune.tf1 import names
from bertune.tf1.namespace import MissingNameError

# Far above any script that a person wrote.
_MAX_FILE_BYTES = 10 * 2**20


def python_files(path: Path) -> list[Path]:
    """Hidden folders and virtual environments are passed over."""
    found = [path] if path.is_file() else []
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = [x for x in subfolders if not x.startswith(".") and not Path(folder, x, "pyvenv.cfg").exists()]
        found += [Path(folder, name) for name in files if name.endswith(".py")]
    if not found:
        raise InputError(f"{path}: holds no Python file. Give the folder of your scripts.")
    return sorted(found)


def findings(file: Path, stand_ins: names.StandIns) -> list[str]:
    """A line for each use, in the file's order."""
    if file.stat().st_size > _MAX_FILE_BYTES:
        return [f"{file}: is over {_MAX_FILE_BYTES >> 20} MiB, so it is not checked. Move its data out of it."]
    try:
        with warnings.catch_warnings():
            # Old scripts have escapes in their strings that Python now warns of.
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        place, reason = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        return [f"{file}:{place}: is not Python 3 ({reason}), so it is not checked. Convert or mend it."]
    problems = {(line, problem) for line, name in _uses(nodes) if (problem := _problem(name, stand_ins))}
    return [f"{file}:{line}: {problem}" for line, problem in sorted(problems)]


def _uses(nodes: list[ast.AST]) -> Iterator[tuple[int, str]]:
    """The line and the whole dotted name of each import and attribute. `slim = tf.contrib.slim` is followed."""
    meanings: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            for alias in node.names:
                is_from = isinstance(node, ast.ImportFrom)
                whole = f"{getattr(node, 'module', '')}.{alias.name}".removesuffix(".*") if is_from else alias.name
                first = alias.name.partition(".")[0]
                if whole.startswith("tensorflow"):
                    meanings[alias.asname or first] = whole if is_from or alias.asname else first
                    yield node.lineno, whole
    for node in nodes:
        if isinstance(node, ast.Assign) and (whole := _dotted(node.value, meanings)):
            meanings |= {x.id: whole for x in node.targets if isinstance(x, ast.Name) and x.id not in meanings}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and (whole := _dotted(node, meanings)):
            yield node.lineno, whole


def _dotted(node: ast.AST, meanings: dict[str, str]) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([meanings[node.id], *reversed(parts)]) if isinstance(node, ast.Name) and node.id in meanings else ""


def _problem(dotted_name: str, stand_ins: names.StandIns) -> str | None:
    if not names.is_replaced(dotted_name):
        return None
    try:
        stand_ins.find(dotted_name)
    except MissingNameError as error:
        return error.problem
    return None
