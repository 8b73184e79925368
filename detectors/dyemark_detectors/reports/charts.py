"""The report's pictures, as shapes in a box of 100 by 100. The template draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dyemark.findings import Finding

Scale = Callable[[float], float]
Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Chart:
    x_label: str
    y_label: str
    x_ticks: Ticks
    y_ticks: Ticks
    line: list[tuple[float, float]] = field(default_factory=list)
    dots: list[tuple[float, float, bool]] = field(default_factory=list)
    """With whether each is this finding's."""
    limits: list[tuple[float, float, float]] = field(default_factory=list)
    """Thresholds: from, to, and height."""
    bars: list[tuple[float, float, float]] = field(default_factory=list)
    ours: float | None = None


def _scale(low: float, high: float, margin: float = 4) -> Scale:
    if high <= low:
        return lambda _: 50.0
    return lambda value: round(margin + (100 - 2 * margin) * (value - low) / (high - low), 2)


def _round_steps(low: float, high: float) -> list[int]:
    size = max(1.0, (high - low) / 6)
    unit = 10 ** math.floor(math.log10(size))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= size)
    return list(range(math.ceil(low / step) * step, math.floor(high) + 1, step))


def _evidence(values: Sequence[float]) -> tuple[Scale, Ticks]:
    """An axis of −log10 p."""
    scale = _scale(0, top := 1.1 * max(1.0, *values), 0)
    return scale, [(scale(n), f"1e-{n}" if n else "1") for n in _round_steps(0, top)]


def growth(finding: Finding) -> Chart | None:
    if not (points := [one for one in finding.growth if one.tokens]) or not finding.threshold:
        return None
    limit = -math.log10(finding.threshold)
    x = _scale(math.log2(points[0].tokens), math.log2(points[-1].tokens))
    y, y_ticks = _evidence([limit, *(-one.log10_p for one in points)])
    line = [(x(math.log2(one.tokens)), y(-one.log10_p)) for one in points]
    x_ticks: Ticks = []
    for (at, _), one in reversed(list(zip(line, points, strict=True))):
        if not x_ticks or x_ticks[-1][0] - at > 9:
            x_ticks.append((at, f"{one.tokens:,}"))
    return Chart(
        "tokens of text", "chance (p)", x_ticks, y_ticks, line, [(*line[-1], True)], [(0, 100, y(limit))]
    )


def decoys(z: float | None, zs: Sequence[float]) -> Chart | None:
    if z is None or not zs:
        return None
    low, high = min(z, *zs, -1) - 0.5, max(z, *zs, 1) + 0.5
    counts, edges = np.histogram(zs, 80, (low, high))
    x, y = _scale(low, high), _scale(0, 1.1 * counts.max(), 0)
    return Chart(
        "score (z)",
        "decoy keys",
        [(x(n), str(n)) for n in _round_steps(low, high)],
        [(y(n), str(n)) for n in _round_steps(0, int(counts.max()))],
        bars=[(x(edges[i]), x(edges[i + 1]), y(int(count))) for i, count in enumerate(counts) if count],
        ours=x(z),
    )


def history(finding: Finding, others: Sequence[Finding]) -> Chart | None:
    """`others` are of the same suspect and method, oldest first."""
    if not (shown := [(one, -one.log10_p) for one in others if one.log10_p is not None and one.threshold]):
        return None
    x, half = _scale(-0.5, len(shown) - 0.5, 0), 45 / len(shown)
    y, y_ticks = _evidence([value for one, own in shown for value in (own, -math.log10(one.threshold))])
    return Chart(
        "tests, in order",
        "chance (p)",
        [(x(i), f"{shown[i][0].created_at:%Y-%m-%d}") for i in range(0, len(shown), -(-len(shown) // 5))],
        y_ticks,
        dots=[(x(i), y(value), one.id == finding.id) for i, (one, value) in enumerate(shown)],
        limits=[
            (x(i) - half, x(i) + half, y(-math.log10(one.threshold))) for i, (one, _) in enumerate(shown)
        ],
    )
