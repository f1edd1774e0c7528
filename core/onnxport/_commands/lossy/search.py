"""Chooses the layers to keep more precise, so that a budget holds with as little as possible given up."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnxport._commands.lossy.schemes import Choice

logger = logging.getLogger("onnxport")

# With less than this share of its weights narrowed, a file is not what was asked for.
LEAST_SHARE = 0.1
# The search aims below the limit, since other data will cost a little more or less, and is content from there down.
_AIM, _CONTENT = 0.85, 0.6
_MISSES_BEFORE_THE_LAST = 4


class _Step(NamedTuple):
    layer: int
    gain: float
    worth: float


def search(
    choices: Sequence[Choice],
    losses: Sequence[Sequence[float]],
    first: float,
    excess_of: Callable[[list[int]], float],
    tries: int,
) -> list[int]:
    """The level of each layer: the first that hold, or else the most precise that are allowed.

    `losses` are what each layer costs by itself at each level. `excess_of` measures some levels, as a share of the
    budget, and `first` is its answer for the narrowest.
    """
    steps = _steps(choices, losses)
    left = list(itertools.accumulate((step.gain for step in reversed(steps)), initial=0.0))[::-1]

    def levels_after(count: int) -> list[int]:
        levels = [0] * len(choices)
        for step in steps[:count]:
            levels[step.layer] += 1
        return levels

    def measured(count: int) -> float:
        logger.info("Trying with %d of %d steps towards full precision", count, len(steps))
        return excess_of(levels_after(count))

    # Losses about add up, so the last measurement and the steps that are left predict how far to go.
    missed, held, excess = 0, 0, first
    for misses in itertools.count():
        if missed == len(steps):
            return levels_after(missed)
        allowed = left[missed] * _AIM / excess if math.isfinite(excess) else left[missed] / 1e3
        predicted = next(count for count in range(missed + 1, len(steps) + 1) if left[count] <= allowed)
        at_least = missed + (len(steps) - missed) * misses**2 // _MISSES_BEFORE_THE_LAST**2
        held = min(max(predicted, at_least), len(steps))
        if (excess := measured(held)) <= 1:
            break
        missed = held

    for _ in range(tries):
        if excess >= _CONTENT or held - missed < 2:
            break
        middle = (missed + held) // 2
        if (found := measured(middle)) <= 1:
            held, excess = middle, found
        else:
            missed = middle
    return levels_after(held)


def _steps(choices: Sequence[Choice], losses: Sequence[Sequence[float]]) -> list[_Step]:
    """Those that win back most for each byte come first."""
    steps: list[_Step] = []
    for layer, (choice, lost) in enumerate(zip(choices, losses, strict=True)):
        sizes = [choice.weights * level.bytes for level in choice.levels]
        for level in range(len(sizes) - 1):
            # A step that gains little by itself may lead to one that gains much.
            worth = max((lost[level] - lost[to]) / (sizes[to] - sizes[level]) for to in range(level + 1, len(sizes)))
            steps.append(_Step(layer, lost[level] - lost[level + 1], min(worth, steps[-1].worth) if level else worth))
    steps.sort(key=lambda step: -step.worth)

    narrowed = sum(choice.weights for choice in choices if len(choice.levels) > 1)
    least, levels, allowed = LEAST_SHARE * narrowed, [0] * len(choices), []
    for step in steps:
        choice = choices[step.layer]
        widened = choice.weights if levels[step.layer] == len(choice.levels) - 2 else 0
        if narrowed - widened >= least:
            narrowed, levels[step.layer] = narrowed - widened, levels[step.layer] + 1
            allowed.append(step)
    return allowed
