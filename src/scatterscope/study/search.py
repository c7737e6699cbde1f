"""Hyperparameter search with Optuna: a whole grid, or successive halving.

Each trial at each budget is a cached task. Optuna is asked and told in a fixed order, so a study
resumes by replaying its search against the cache, on any number of workers, with the same result.
"""

import itertools
import math
from collections.abc import Callable, Generator, Mapping
from typing import Any

import optuna

from scatterscope.core.errors import require_range
from scatterscope.study.spec import MAX_RUNS, Search
from scatterscope.study.store import Row, Task

#: Yields tasks, is sent the rows of each, and returns its own rows.
Plan = Generator[list[Task], list[list[Row]], list[Row]]

#: One trial in this many goes on to a budget this many times larger.
REDUCTION = 5
BUDGETS = (1, REDUCTION, REDUCTION**2)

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


def _study(seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=BUDGETS[-1])
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def run_search(
    search: Search, trial_task: Callable[[Mapping[str, Any], float], Task], seed: int
) -> Plan:
    """One row for each trial and budget. `trial_task(values, share)` scores `values` after that
    share of the full training, and a lower score is better.

    A short trial is a whole training with a short schedule, which ranks settings better than the
    start of a long one, when the learning rate is still high.
    """
    study, size = _study(seed), grid_size(search)
    if search.method == "grid" or size <= search.trials:
        for values in itertools.product(*search.space.values()):
            study.enqueue_trial(dict(zip(search.space, values, strict=True)))
        rounds = [size]
    else:
        # Later rounds are sampled near the good trials of earlier ones.
        rounds = [min(BUDGETS[-1], search.trials - n) for n in range(0, search.trials, BUDGETS[-1])]
    choices = {
        name: optuna.distributions.CategoricalDistribution(values)
        for name, values in search.space.items()
    }
    budgets = BUDGETS[-1:] if search.method == "grid" else BUDGETS
    rows = []
    for count in rounds:
        trials = [study.ask(dict(choices)) for _ in range(count)]
        for budget in budgets:
            share = budget / BUDGETS[-1]
            results = yield [trial_task(trial.params, share) for trial in trials]
            scores = [math.inf if row["score"] is None else row["score"] for (row,) in results]
            rows += [
                {"trial": trial.number, **trial.params, "budget": share, **row}
                for trial, (row,) in zip(trials, results, strict=True)
            ]
            ranked = sorted(zip(scores, trials, strict=True), key=lambda pair: pair[0])
            trials = []
            # Optuna's pruners judge a trial by those that happened to finish before it. Ranking a
            # whole rung at once makes the outcome independent of the workers.
            for place, (score, trial) in enumerate(ranked):
                trial.report(score, budget)
                if share == 1:
                    study.tell(trial, score)
                elif place < max(1, len(ranked) // REDUCTION):
                    trials.append(trial)
                else:
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    best = study.best_trial.number
    return [row | {"best": row["trial"] == best and row["budget"] == 1} for row in rows]
