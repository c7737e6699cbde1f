"""The estimators by name, with the settings in tables S1 to S4 of Starshynov et al.

The paper (doi:10.1038/s41566-025-01657-6) states no optimiser, so batch sizes and learning rates
are ours. This is the one place where an estimator is registered. It imports nothing heavy, as the
command line's help lists the names.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from scatterscope.core.errors import InputError, require_choice, require_range

#: The default network of a position. The other names are those of the choice on held-out frames,
#: of the response fit, and of the network for any parameters.
DEFAULT, AUTO, FIT, NETWORK = "equivariant", "auto", "fit", "network"
HEADS = ("classification", "regression")


@dataclass(frozen=True)
class Preset:
    """A `family` of estimators, and the `values` of its hyperparameters.

    `estimator` names its class and `trainer` the function that trains one, as "module:name". A
    model file holds only the family's name, so code may move, but that name must never change.
    """

    family: str
    values: Mapping[str, Any]
    estimator: str
    trainer: str

    def train(self, *arguments: Any) -> Any:
        return resolve_name(self.trainer)(*arguments)

    def updated(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The values with `changes`, which may be text, checked and in the right types."""
        values = dict(self.values)
        for name, value in changes.items():
            if not values:
                raise InputError(f"{self.family} has no hyperparameters. Drop {name}.")
            require_choice(f"A hyperparameter of {self.family}", name, values)
            if name == "head":
                require_choice(name, value, HEADS)
                values[name] = value
                continue
            try:
                number = float(value)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name} must be a number, but is {value!r}.") from error
            least = 1 if isinstance(values[name], int) else 0
            low = {"out_size": 2, "channels": 0, "learning_rate": 1e-9}.get(name, least)
            require_range(name, number, low, 4096)
            values[name] = type(values[name])(number)
            if values[name] != number:
                raise InputError(f"{name} must be a whole number, but is {value}.")
        return values


def estimator_class(presets: Mapping[str, Preset], family: str, path: object) -> Any:
    """The class of the `family` that the model file at `path` names."""
    for preset in presets.values():
        if preset.family == family:
            return resolve_name(preset.estimator)
    raise InputError(
        f"{path}: holds the estimator {family!r}, which this scatterscope does not know. Use the "
        "version that wrote it, or register that estimator first."
    )


_PAPER = "scatterscope.locate.paper.estimators"


def _classical(family: str) -> Preset:
    return Preset(family, {}, f"{_PAPER}:Classical", f"{_PAPER}:train_classical")


def _network(family: str, batch_size: int, learning_rate: float, **layers: int) -> Preset:
    training = {"head": HEADS[0], "batch_size": batch_size, "learning_rate": learning_rate}
    return Preset(family, layers | training, f"{_PAPER}:Network", f"{_PAPER}:train_network")


def _coordconv(depth: int, out_size: int, kernel: int, filters: int) -> Preset:
    return _network(
        "coordconv", 64, 2e-3, depth=depth, out_size=out_size, kernel=kernel, filters=filters
    )


REGRESSOR = Preset(
    NETWORK,
    {"width": 96, "depth": 3, "batch_size": 256, "learning_rate": 1e-2},
    "scatterscope.locate.regression:Regressor",
    "scatterscope.locate.regression:train_regressor",
)

#: The estimators of labelled parameters, beside the response fit: see `readings.Regression`.
REGRESSORS = {NETWORK: REGRESSOR}

#: The estimators of a position, beside the response fit: see `estimator.Estimator`.
PRESETS = {
    DEFAULT: Preset(
        DEFAULT,
        {"channels": 16, "batch_size": 64, "learning_rate": 5e-3},
        "scatterscope.locate.equivariant.network:Equivariant",
        "scatterscope.locate.equivariant.training:train_equivariant",
    ),
    "maximum": _classical("maximum"),
    "gaussian": _classical("gaussian"),
    "dense": _network("dense", 256, 1e-3, depth=10, out_size=13, first_nodes=420, nodes=420),
    "cnn": _network("cnn", 16, 5e-4, depth=4, out_size=53, kernel=7, filters=90),
    "coordconv": _coordconv(2, 58, 8, 20),
    "denseblock": _network(
        "denseblock", 32, 2e-3, depth=5, out_size=33, block_depth=2, growth=30, bypass=30
    ),
    "vit": _network("vit", 32, 1e-3, depth=8, out_size=64, heads=4, width=64, hidden=128, patch=4),
    "coordconv-0": _coordconv(3, 53, 7, 20),
    "coordconv-1.7": _coordconv(4, 58, 6, 20),
    "coordconv-2.5": _coordconv(3, 13, 6, 30),
    "coordconv-3.3": _coordconv(3, 48, 6, 20),
    "coordconv-4.2": _coordconv(2, 58, 8, 20),
    "coordconv-5": _coordconv(2, 23, 7, 30),
}


def arch_names() -> list[str]:
    """All that --arch may be."""
    return [AUTO, FIT, *REGRESSORS, *PRESETS]
