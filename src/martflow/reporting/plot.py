"""A chart of a value against its bounds, as an image that both Prefect UIs show. It holds no user's text."""

import base64
import math
from collections.abc import Sequence

from martflow.planning.findings import Observation

_WIDTH, _HEIGHT, _TOP, _BOTTOM, _RIGHT = 720, 240, 28, 204, 700
_LETTER = 7
"""The width of one, at most."""
_BLUE, _RED, _BAND, _GREY = "#1d4ed8", "#dc2626", "#dbeafe", "#475569"


def figure(number: float) -> str:
    return f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:,.6g}"


def plot(observations: Sequence[Observation]) -> str:
    numbers = [number for each in observations for number in (each.value, each.low, each.high) if number is not None]
    ticks = _ticks(min(numbers), max(numbers))
    labels = [f"{tick:,.15g}" for tick in ticks]
    left = 16 + _LETTER * max(map(len, labels))
    step = (_RIGHT - left) / len(observations)

    def y(number: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (number - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    xs = [round(left + (index + 0.5) * step, 1) for index in range(len(observations))]
    points = list(zip(xs, observations, strict=True))
    has_bounds = any(each.low is not None for each in observations)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-size="12" font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>',
        *(
            f'<rect x="{x - step / 2:.1f}" y="{y(each.high)}" width="{step + 0.3:.1f}" '
            f'height="{max(1, y(each.low) - y(each.high)):.1f}" fill="{_BAND}"/>'
            for x, each in points
            if each.low is not None and each.high is not None
        ),
        *(f'<path d="M{left} {y(tick)}H{_RIGHT}" stroke="{_GREY}" opacity=".15"/>' for tick in ticks),
        *(_label(left - 8, y(tick) + 4, label, "end") for tick, label in zip(ticks, labels, strict=True)),
        f'<polyline points="{" ".join(f"{x},{y(each.value)}" for x, each in points)}" fill="none" stroke="{_BLUE}"/>',
        *(
            f'<circle cx="{x}" cy="{y(each.value)}" r="{4 if each.met else 6}" fill="{_BLUE if each.met else _RED}"/>'
            for x, each in points
        ),
        *(
            _label(x, _BOTTOM + 22, f"{each.run_date:%b} {each.run_date.day}", "middle", _GREY if each.met else _RED)
            for x, each in _dated(points)
        ),
        _label(_RIGHT, 14, f"{'Shaded: the bounds. ' * has_bounds}Red: not met.", "end"),
        "</svg>",
    ]
    image = base64.b64encode("".join(parts).encode()).decode()
    return f"![Recent values{', with their bounds shaded' * has_bounds}](data:image/svg+xml;base64,{image})"


def _label(x: float, y: float, text: str, anchor: str, colour: str = _GREY) -> str:
    return f'<text x="{x}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def _ticks(least: float, most: float) -> list[float]:
    """A few round numbers, from at most `least` to at least `most`."""
    if most - least <= abs(most) * 1e-12:
        least, most = least - (abs(least) / 10 or 1), most + (abs(most) / 10 or 1)
    unit = 10.0 ** math.floor(math.log10((most - least) / 4))
    step = next(unit * times for times in (1, 2, 5, 10, 20) if (most - least) / (unit * times) <= 4)
    return [step * count for count in range(math.floor(least / step), math.ceil(most / step) + 1)]


def _dated(points: Sequence[tuple[float, Observation]]) -> list[tuple[float, Observation]]:
    """Those whose dates there is room for: first the ones that were not met, latest first."""
    chosen: list[tuple[float, Observation]] = []
    for x, each in sorted(points, key=lambda point: (point[1].met, -point[0])):
        if all(abs(x - other) >= 7 * _LETTER for other, _ in chosen):
            chosen.append((x, each))
    return chosen
