"""Runs the guides' examples, and draws docs/pictures from the files that they write.

    python docs/draw_pictures.py [FOLDER]

FOLDER keeps those files, so that a second run only draws. All data are simulated.
"""

import contextlib
import io
import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import examples
import matplotlib
import numpy as np
import pandas as pd
import tifffile
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from PIL import Image
from scipy import ndimage, signal, stats

DOCS = Path(__file__).resolve().parent
STYLE = {"font.size": 10, "axes.titlesize": 10, "legend.fontsize": 9, "legend.frameon": False}
#: The radius, in standard deviations, that holds 95% of a round Gaussian's points.
RADIUS_95 = stats.chi2.ppf(0.95, 2) ** 0.5


def panels(columns: int, width: float, height: float, rows: int = 1) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.supxlabel("simulated", x=0.995, ha="right", size=8, color="0.45")
    return figure, figure.subplots(rows, columns)


def show(axes: Axes, image: np.ndarray, title: str = "", signed: bool = False, **more: Any) -> None:
    colours = {"cmap": "RdBu_r", "norm": CenteredNorm()} if signed else {"cmap": "gray"}
    axes.imshow(image, interpolation="nearest", **colours, **more)
    axes.set(title=title, xticks=[], yticks=[])


def gallery(rows: dict[str, Iterable[np.ndarray]], columns: int) -> Figure:
    figure, grid = panels(columns, 0.4 + 1.35 * columns, 0.2 + 1.35 * len(rows), len(rows))
    for line, (name, images) in zip(grid, rows.items(), strict=True):
        for axes, image in zip(line, images, strict=True):
            show(axes, image)
        line[0].set_ylabel(name)
    return figure


def result(report: Path) -> dict[str, Any]:
    return json.loads((report / "result.json").read_text("utf-8"))


def information(report: Path) -> np.ndarray:
    table = pd.read_csv(report / "figures/information.csv")
    return table.pivot(index="y", columns="x").to_numpy()


def images(paths: Iterable[Path]) -> list[np.ndarray]:
    return [np.asarray(Image.open(path), float) for path in paths]


def middle(image: np.ndarray, side: int) -> np.ndarray:
    top, left = (length // 2 - side // 2 for length in image.shape)
    return image[top : top + side, left : left + side]


def concepts(folder: Path) -> Figure:
    mean = np.load(folder / "spot.npy").mean(axis=0)
    slope = -np.gradient(mean, axis=1)
    figure, axes = panels(3, 6.6, 2.5)
    show(axes[0], mean, "Mean count μ")
    show(axes[1], slope, "Slope ∂μ/∂θ (red is positive)", signed=True)
    show(axes[2], slope**2 / mean, "Information (∂μ/∂θ)² / μ", signed=True)
    return figure


def bead_information(folder: Path) -> Figure:
    figure, axes = panels(2, 4.8, 2.6)
    show(axes[0], np.load(folder / "bead.npy")[0], "One frame")
    show(axes[1], information(folder / "limit"), "Where the information lies", signed=True)
    return figure


def bead_track(folder: Path) -> Figure:
    track, stability = pd.read_csv(folder / "track.csv")[:80], result(folder / "stability")
    curves = pd.DataFrame(stability["curve"])
    figure, (path, displacement, allan) = panels(3, 9.6, 3)
    for name, curve in curves.groupby("parameter"):
        value, sigma = 1e3 * track[name], 1e3 * track[f"sigma_{name}"]
        path.errorbar(track["frame"], value, sigma, lw=1, label=name)
        displacement.loglog(curve["seconds"], 1e6 * curve["msd"], ".-")
        allan.loglog(curve["seconds"], 1e3 * curve["allan"], ".-")
    noise = 2e6 * np.mean(np.square(stability["median_sigma"]))
    displacement.axhline(noise, color="k", ls=":", label="tracking noise, 2σ²")
    path.set(title="The track, ± σ", xlabel="frame", ylabel="position (nm)")
    displacement.set(title="Mean squared displacement", xlabel="time (s)", ylabel="nm²")
    allan.set(title="Allan deviation", xlabel="averaging time (s)", ylabel="nm", ylim=(1, 100))
    path.legend(ncols=2)
    displacement.legend(loc="center right")
    return figure


def depth_scan(folder: Path) -> Figure:
    frames, z = np.load(folder / "scan.npy"), pd.read_csv(folder / "scan.csv")["z"]
    figure, row = panels(5, 8, 2)
    for axes, depth in zip(row, range(-600, 601, 300), strict=True):
        show(axes, frames[z == depth][0, 24:45, 22:43], f"z = {depth} nm".replace("-", "−"))
    return figure


def draw_depths(axes: Axes, folder: Path) -> None:
    for _, bead in pd.read_csv(folder / "depths.csv").query("confident").groupby("x0"):
        axes.plot(bead["frame"], bead["z"], ".", ms=2.5)
    axes.set(xlabel="frame", ylabel="depth z (nm)")


def depth_result(folder: Path) -> Figure:
    curve = pd.DataFrame(result(folder / "accuracy")["curve"])
    figure, (errors, depths) = panels(2, 8, 3)
    errors.plot(curve["at"], curve["rms"], "o", ms=4, label="rms error")
    errors.plot(curve["at"], curve["sigma"], label="reported σ")
    errors.plot(curve["at"], curve["crb"], "k--", label="bound")
    errors.set(title="The check: error of one bead", xlabel="z (nm)", ylabel="nm")
    errors.set_ylim(0, 1.1 * curve["rms"].max())
    errors.legend(loc="lower center", ncols=3, columnspacing=1)
    draw_depths(depths, folder)
    depths.set_title("The experiment: three beads")
    return figure


def sensor_frames(folder: Path) -> Figure:
    frames = np.load(folder / "sweep.npy")
    wavelength = pd.read_csv(folder / "sweep.csv")["wavelength"]
    figure, row = panels(4, 7, 2.1)
    for axes, number in zip(row, (0, 20, 100, 500), strict=True):
        show(axes, frames[number], f"{wavelength[number]:.0f} pm")
    return figure


def sensor_errors(folder: Path) -> Figure:
    true, read = (pd.read_csv(folder / f"{n}.csv")["wavelength"] for n in ("check", "readings"))
    curve = result(folder / "limit")["curve"]
    band = 1.96 * np.array(curve["crb"])
    figure, axes = panels(1, 6.4, 3)
    axes.fill_between(curve["at"], -band, band, color="0.87", label="± 1.96 × bound")
    axes.plot(true, read - true, ".", ms=3, label="one frame")
    axes.set(xlabel="true wavelength (pm)", ylabel="reading − truth (pm)", ylim=(-0.09, 0.09))
    axes.legend(ncols=2, loc="upper center")
    return figure


def flowing_frames(folder: Path) -> Figure:
    frames = np.load(folder / "run/static.npy")
    figure, axes = panels(4, 8.4, 2.4)
    show(axes[0], frames[0], "One frame")
    show(axes[1], frames[5], "Another")
    show(axes[2], frames.mean(axis=0), "The mean of all")
    show(axes[3], information(folder / "limit"), "Where the information lies", signed=True)
    return figure


def draw_errors(axes: Axes, folder: Path) -> None:
    found, true = (pd.read_csv(folder / n)[["x", "y"]] for n in ("found.csv", "run/labels.csv"))
    bound = result(folder / "limit")
    pitch = bound["settings"]["pixel_size"] / bound["settings"]["magnification"]
    axes.plot(*(found - pitch * true)[::4].to_numpy().T, ".", ms=2, alpha=0.6)
    sides = 2 * RADIUS_95 * np.array(bound["crb"])
    axes.add_patch(Ellipse((0, 0), *sides, fill=False, lw=1.5, zorder=3, label="bound (95%)"))
    axes.set(xlabel="error in x (µm)", ylabel="error in y (µm)", xlim=(-8, 8), ylim=(8, -8))
    axes.set_aspect("equal")
    axes.legend(loc="upper center", handlelength=1, borderaxespad=0.1)


def flowing_result(folder: Path) -> Figure:
    found = pd.read_csv(folder / "found.csv")
    figure, (grid, errors) = panels(2, 6.8, 3.4)
    grid.plot(found["x"], found["y"], ".", ms=1)
    grid.set(title="Estimates at 25 places", xlabel="x (µm)", ylabel="y (µm)", aspect="equal")
    grid.invert_yaxis()
    draw_errors(errors, folder)
    errors.set_title("Their errors")
    return figure


def autocorrelation(frame: np.ndarray, side: int) -> np.ndarray:
    ripple = frame / ndimage.gaussian_filter(frame, side / 2) - 1
    return middle(signal.correlate(ripple, ripple), 2 * side).clip(0) ** 0.5


def blind(folder: Path) -> Figure:
    frames = images(sorted((folder / "lamp/frames").iterdir()))
    rows = {
        "part of the frame": [middle(frame, 128) for frame in frames],
        "autocorrelation": [autocorrelation(frame, 56) for frame in frames],
        "recovered": tifffile.imread(folder / "found.tif"),
        "true object": images(sorted((folder / "lamp/objects").iterdir())),
    }
    return gallery(rows, len(frames))


def pairs(folder: Path) -> Figure:
    found = tifffile.imread(folder / "found.tif")
    shown = pd.read_csv(folder / "set/manifest.csv")[-len(found) :]
    frames, objects = (images(folder / "set" / p for p in shown[n]) for n in ("speckle", "object"))
    rows = {
        "part of the frame": [middle(frame, 96) ** 0.5 for frame in frames],
        "reconstructed": found,
        "true object": objects,
    }
    return gallery(rows, len(found))


def three_jobs(folders: Path) -> Figure:
    """The README's picture: what the camera sees, above what comes out."""
    figure, (seen, answers) = panels(3, 8.6, 4.2, rows=2)
    flowing, depth, one_frame = (folders / n for n in ("flowing-medium", "depth", "one-frame"))
    speckle = tifffile.imread(one_frame / "lamp/frames/3.tif")
    show(seen[0], np.load(flowing / "run/static.npy")[0], "a target behind a flowing medium")
    show(seen[1], np.load(depth / "beads.npy")[26], "beads at unknown depths")
    show(seen[2], middle(speckle, 128), "speckle behind a diffuser")
    draw_errors(answers[0], flowing)
    draw_depths(answers[1], depth)
    show(answers[2], tifffile.imread(one_frame / "found.tif")[3])
    answers[2].set_xlabel("from that one frame")
    jobs = "1. Bound the precision", "2. Measure each frame", "3. Recover the object"
    for axes, job in zip(seen, jobs, strict=True):
        axes.set_xlabel(f"{axes.get_title()}\n↓")
        axes.set_title(job, size=12, weight="bold")
    return figure


#: The pictures of each guide, by their files' names.
PICTURES: dict[str, dict[str, Callable[[Path], Figure]]] = {
    "concepts": {"concepts": concepts},
    "bead": {"bead-information": bead_information, "bead-track": bead_track},
    "depth": {"depth-scan": depth_scan, "depth-result": depth_result},
    "sensor": {"sensor-frames": sensor_frames, "sensor-errors": sensor_errors},
    "flowing-medium": {"flowing-frames": flowing_frames, "flowing-result": flowing_result},
    "one-frame": {"blind": blind},
    "pairs": {"pairs": pairs},
}


def save(figure: Figure, name: str) -> None:
    """With a palette, which makes the file about a third as large."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100, bbox_inches="tight")
    picture = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    picture.save(DOCS / "pictures" / f"{name}.png", optimize=True)


def main(folders: Path) -> None:
    for guide in PICTURES:
        if not (folders / guide).exists():
            (folders / guide).mkdir(parents=True)
            with contextlib.chdir(folders / guide):
                for line in examples.run_page(DOCS / "guides" / f"{guide}.md"):
                    print(f"{guide}.md quotes a line that was not printed: {line}")
    with matplotlib.rc_context(STYLE):
        for guide, pictures in PICTURES.items():
            for name, draw in pictures.items():
                save(draw(folders / guide), name)
        save(three_jobs(folders), "three-jobs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
