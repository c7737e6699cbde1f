"""Hyperparameter search: a whole grid, or short trials and then a few full ones that Optuna picks.

Each trial at each budget is a cached task, and each choice depends on the seed and on earlier
rounds alone. So a study resumes by replaying its search against the cache, with the same result on
any number of workers.
"""

import itertools
import math
import random
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import optuna

from scatterscope.core.errors import require_range
from scatterscope.study.spec import MAX_RUNS, Search
from scatterscope.study.store import Row, Task

#: Yields tasks, is sent the rows of each, and returns its own rows.
Plan = Generator[list[Task], list[list[Row]], list[Row]]
#: For each key of the space, the place of a value in its list.
Point = tuple[int, ...]
#: By point and by share of the full training. Lower is better.
Scores = dict[tuple[Point, float], float]

#: The share of the full training that a short trial gets.
SHORT = 0.2

COLUMNS = ("trial", "budget", "score", "best")


def grid_size(search: Search) -> int:
    size = math.prod(map(len, search.space.values()))
    require_range(
        "search.space: the number of combinations",
        size,
        1,
        MAX_RUNS if search.method == "grid" else math.inf,
    )
    return size


def _numeric(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _sample(space: Mapping[str, list[Any]], count: int, seed: int) -> list[Point]:
    """Distinct points, which go through each key's values about equally often."""
    rng, points = random.Random(seed), dict[Point, None]()

    def dealt(size: int) -> Iterator[int]:
        while True:
            yield from rng.sample(range(size), size)

    for point in zip(*(dealt(len(values)) for values in space.values()), strict=True):
        points[point] = None
        if len(points) == count:
            break
    return list(points)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


@_quiet()
def _suggest(space: Mapping[str, list[Any]], scores: Scores, count: int, seed: int) -> list[Point]:
    """Where a Gaussian process over the settings and the budget expects the most improvement.

    Short trainings favour settings that learn fast, so the best third of them count as equal. They
    tell the process where not to look, and the full ones lead it from there.
    """
    kinds = optuna.distributions
    axes: dict[str, kinds.BaseDistribution] = {
        f"model.{name}": kinds.IntDistribution(0, len(values) - 1)
        if _numeric(values)
        else kinds.CategoricalDistribution(range(len(values)))
        for name, values in space.items()
    }
    inputs = axes | {"full": kinds.IntDistribution(0, 1)}
    sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=0, deterministic_objective=True)
    study = optuna.create_study(sampler=sampler)
    finite = [score for score in scores.values() if math.isfinite(score)] or [0.0]
    # The logarithm of the excess spreads out the good scores, which differ by a few percent.
    floor = min(finite) - 0.05 * abs(min(finite)) - 1e-9
    short = sorted(score for (_, share), score in scores.items() if share < 1)
    good = short[len(short) // 3]
    for (point, share), score in scores.items():
        params = dict(zip(inputs, (*point, int(share == 1)), strict=True))
        value = math.log(min(score if share == 1 else max(score, good), max(finite)) - floor)
        study.add_trial(optuna.trial.create_trial(params=params, distributions=inputs, value=value))
    asked = (study.ask(inputs).params for _ in range(count))
    return [tuple(params[name] for name in axes) for params in asked]


def run_search(
    search: Search, trial_task: Callable[[Mapping[str, Any], float], Task], seed: int
) -> Plan:
    """One row for each trial and budget. `trial_task(values, share)` scores `values` after that
    share of the full training.

    A short trial is a whole training with a short schedule, which ranks settings better than the
    start of a long one, when the learning rate is still high.
    """
    size, scores, rows = grid_size(search), Scores(), list[Row]()
    space = {name: sorted(v) if _numeric(v) else v for name, v in search.space.items()}
    numbers: dict[Point, int] = {}

    def train(points: list[Point], share: float) -> Generator[list[Task], list[list[Row]], None]:
        settings = [
            {name: space[name][i] for name, i in zip(space, p, strict=True)} for p in points
        ]
        results = yield [trial_task(values, share) for values in settings]
        for point, values, (row,) in zip(points, settings, results, strict=True):
            scores[point, share] = math.inf if row["score"] is None else row["score"]
            number = numbers.setdefault(point, len(numbers))
            rows.append({"trial": number, **values, "budget": share, **row})

    if search.method == "grid":
        yield from train(list(itertools.product(*(range(len(v)) for v in space.values()))), 1.0)
    else:
        tried = _sample(space, min(size, search.trials or min(100, max(9, size // 4))), seed)
        yield from train(tried, SHORT)
        ranked = sorted(tried, key=lambda point: scores[point, SHORT])
        full = min(len(tried), max(2, len(tried) // 3))
        batch, done = max(1, full // 6), 0
        while done < full:
            count = min(batch, full - done)
            wished = _suggest(space, scores, count, seed + done) if done else []
            fresh = [point for point in dict.fromkeys(wished + ranked) if (point, 1) not in scores]
            yield from train(fresh[:count], 1.0)
            done += count
    best = min((key for key in scores if key[1] == 1), key=scores.__getitem__)
    return [row | {"best": key == best} for key, row in zip(scores, rows, strict=True)]
