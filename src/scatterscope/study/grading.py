"""What a trained localiser makes of labelled frames, as rows of results."""

from pathlib import Path

import numpy as np
import pandas as pd

from scatterscope.core.findings import Finding
from scatterscope.frames.tables import read_labels
from scatterscope.locate.accuracy import assess
from scatterscope.locate.model import Localiser
from scatterscope.locate.paper.estimators import Network
from scatterscope.study.bounds import WITH_MOTION
from scatterscope.study.comparison import block_squares
from scatterscope.study.recordings import open_frames
from scatterscope.study.spec import Table
from scatterscope.study.store import Row, rows_in

MODEL = "model.safetensors"

ACCURACY = ("sigma", "sigma_x", "sigma_y", "robust_sigma", "bias", "rms", "outlier_rate", "frames")
AGAINST_BOUND = ("sigma_over_crb", "lowest_over_crb", "share_below_crb")
ESTIMATES = ("error", "error_x", "error_y", "estimate_x", "estimate_y")


def positions(
    folder: Path,
    source: Table,
    device: str,
    correct_bias: bool,
    model: Path,
    simulated: Path | None = None,
) -> list[Row]:
    """Locate the target in each labelled frame."""
    frames, trained = open_frames(source, simulated), Localiser.load(model / MODEL, device)
    true = read_labels(Path(simulated or "", source["labels"]), ["x", "y"], frames)
    found = (
        (trained if correct_bias else trained.uncorrected()).table(frames)[["x", "y"]].to_numpy()
    )
    np.save(folder / "positions.npy", [found, true * trained.scale.per_pixel])
    return [{"findings": [*rows_in(model)[0]["findings"], *frames.findings]}]


def _first_share(found: Path, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The estimates and the labels of the first `share` of each position's frames."""
    estimates, true = np.load(found / "positions.npy")
    visits = pd.DataFrame(true).groupby([0, 1])
    # A target that never returns to a position keeps the first share of its path instead.
    rank, count = visits.cumcount(), visits[0].transform("size")
    kept = rank < share * count if count.median() > 1 else np.arange(len(true)) < share * len(true)
    return estimates[kept], true[kept]


def estimates(folder: Path, share: float, found: Path) -> list[Row]:
    """A row for each frame. `error` is the distance from its label."""
    estimated, true = _first_share(found, share)
    errors = estimated - true
    values = np.column_stack([true.round(6), np.hypot(*errors.T), errors, estimated])
    return [dict(zip(("x", "y", *ESTIMATES), row, strict=True)) for row in values.tolist()]


def _network(model: Path, device: str) -> tuple[Localiser, Network, float]:
    """One of the paper's networks, and a pixel of its input in the results' unit."""
    trained = Localiser.load(model / MODEL, device)
    network = trained.estimator
    assert isinstance(network, Network)
    return trained, network, network.pool * trained.preparation.bin * trained.scale.per_pixel


def distributions(
    folder: Path, source: Table, device: str, model: Path, simulated: Path | None = None
) -> list[Row]:
    """The probability of each output class at each position: its mean, and in the first frame."""
    frames, (trained, network, pixel) = open_frames(source, simulated), _network(model, device)
    true = read_labels(Path(simulated or "", source["labels"]), ["x", "y"], frames)
    found = np.concatenate([network.probabilities(chunk) for chunk in frames.chunks()])
    places, group = np.unique(true * trained.scale.per_pixel, axis=0, return_inverse=True)
    classes = (network.classes.cpu().double().numpy() * pixel).round(6)
    return [
        {"x": x, "y": y, "axis": axis, "class": value, "probability": mean, "first_frame": first}
        for number, (x, y) in enumerate(places.round(6))
        for axis, own in zip("xy", found[group == number].swapaxes(0, 1), strict=True)
        for value, mean, first in zip(classes, own.mean(0), own[0], strict=True)
    ]


def bias_spline(folder: Path, model: Path) -> list[Row]:
    """The mean error that the network subtracts, over its whole range."""
    _, network, pixel = _network(model, "cpu")
    table = network.spline.table[0, :, ::4, ::4].double().numpy() * pixel
    nodes = (np.linspace(-1, 1, table.shape[1]) * network.reach * pixel).round(6)
    return [
        {"x": nodes[column], "y": nodes[row], "bias_x": bias_x, "bias_y": table[1, row, column]}
        for (row, column), bias_x in np.ndenumerate(table[0])
    ]


def accuracy(
    folder: Path, share: float, by: str, found: Path, limit: Path | None = None
) -> list[Row]:
    """Grade the first `share` of each position's frames, against the bound if there is one."""
    estimated, true = _first_share(found, share)
    graded = assess(estimated, true)
    table = graded.positions
    if by == "all":
        pairs = {
            f"{name}_{axis}": graded.overall[name][index]
            for name in ("spread", "robust_spread", "rms")
            for index, axis in enumerate("xy")
        }
        bias_x, bias_y = graded.overall["rms_bias"]
        whole = {"bias_x": bias_x, "bias_y": bias_y, "outlier_rate": graded.overall["outlier_rate"]}
        table = pd.DataFrame([pairs | whole | {"frames": table["frames"].sum()}])

    def both(name: str) -> pd.Series:
        return (table[f"{name}_x"].abs() + table[f"{name}_y"].abs()) / 2

    values = (
        both("spread"),
        table["spread_x"],
        table["spread_y"],
        both("robust_spread"),
        both("bias"),
        both("rms"),
        table["outlier_rate"],
        table["frames"],
    )
    rows = table.filter(["x", "y"]).round(6).assign(**dict(zip(ACCURACY, values, strict=True)))
    if by == "all":
        rows["_block_squares"] = [block_squares(estimated - true).tolist()]
    if limit is None:
        return rows.to_dict("records")  # type: ignore[return-value]
    (limits,) = rows_in(limit)
    # The labels do not show the target's own motion, so that is part of every error.
    crb, crb_x, crb_y = (limits[name] or np.nan for name in WITH_MOTION)
    ratios = graded.positions[["spread_x", "spread_y"]].to_numpy() / [crb_x, crb_y]
    ratios = ratios.reshape(len(rows), -1)
    below = np.where(np.isnan(ratios), np.nan, ratios < 1).mean(1)
    rows = rows.assign(
        **dict(zip(AGAINST_BOUND, (rows["sigma"] / crb, ratios.min(1), below), strict=True))
    )
    # Chance moves a spread by about 1/√(2n).
    unlikely = ratios.min(1) < 1 - 4 / np.sqrt(2 * graded.positions["frames"].min())
    message = (
        "At some position the estimates scatter far less than the bound allows. An estimator that "
        "snaps to its output classes does that, as it hardly follows the target there, and the "
        "column sigma then flatters it. Judge it by the column rms, or raise model.out_size."
    )
    return [
        row | limits | {"findings": limits["findings"] + [Finding("below_bound", message)] * flag}  # type: ignore[misc]
        for row, flag in zip(rows.to_dict("records"), unlikely.tolist(), strict=True)
    ]
