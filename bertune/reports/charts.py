"""Where a chart's marks go, in pixels. The template draws them, and so escapes every word."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

WIDTH, HEIGHT = 520, 280

_LEFT, _RIGHT, _TOP, _BOTTOM = 68, WIDTH - 20, 12, HEIGHT - 42
_TICKS = 5


class Series(NamedTuple):
    """`kind` is `line`, `marked` (a line with dots), `dots`, `bars` or `guide`."""

    name: str
    kind: str
    points: Sequence[Sequence[float]]


def _ticks(values: Sequence[float], is_whole: bool) -> list[float]:
    low, high = min(values), max(values)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    power = 10 ** math.floor(math.log10((high - low) / _TICKS))
    step = max(next(power * x for x in (1, 2, 5, 10) if power * x * (_TICKS + 1) >= high - low), is_whole)
    return [step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def chart(x_title: str, y_title: str, *given: Sequence[Any], is_unit: bool = False) -> dict[str, Any] | None:
    """Each of `given` is a `Series`. With `is_unit`, both axes run from 0 to 1. None where there is nothing to draw."""
    series = [
        Series(name, kind, [x[:2] for x in points if all(map(math.isfinite, x[:2]))]) for name, kind, points in given
    ]
    if not (points := [point for own in series for point in own.points]):
        return None
    points += [(0, 0), (1, 1)] if is_unit else [(points[0][0], 0)] * any(own.kind == "bars" for own in series)
    xs, ys = (
        _ticks(axis, all(isinstance(value, int) for value in axis) and not is_unit)
        for axis in zip(*points, strict=True)
    )

    def across(value: float) -> float:
        return round(_LEFT + (value - xs[0]) / (xs[-1] - xs[0]) * (_RIGHT - _LEFT), 1)

    def down(value: float) -> float:
        return round(_BOTTOM - (value - ys[0]) / (ys[-1] - ys[0]) * (_BOTTOM - _TOP), 1)

    return {
        "size": (WIDTH, HEIGHT),
        "box": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "titles": (x_title, y_title),
        "x_ticks": [(across(x), f"{round(x, 12):,.6g}") for x in xs],
        "y_ticks": [(down(y), f"{round(y, 12):,.6g}") for y in ys],
        "zero": down(0),
        "bar_width": max(round(0.8 * (across(1) - across(0)), 2), 0.3),
        "series": [Series(own.name, own.kind, [(across(x), down(y)) for x, y in own.points]) for own in series],
    }
