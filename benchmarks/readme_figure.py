"""Draws docs/pictures/bound.png from simulated frames: python benchmarks/readme_figure.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import scatterscope
from scatterscope.simulate.target import TargetBench

bench, count = TargetBench(4.2), 20_000
frames = bench.frames(count, bin=4, seed=0)
background = bench.frames(np.full((count, 2), np.nan), bin=4, seed=1)
result = scatterscope.estimate_bound(frames, background=background, pixel_size=4 * bench.pitch)

figure = Figure(figsize=(11, 3.4), layout="constrained")
single, information, ellipse = figure.subplots(1, 3)
single.imshow(frames[0], cmap="gray")
single.set(title="One simulated frame", xlabel="x (px)", ylabel="y (px)")
plots = scatterscope.plots(result)
plots["information"].draw(information).set_title("Where the information lies")
plots["error_ellipse"].draw(ellipse).set_title("The best possible precision", pad=26)
figure.savefig(Path(__file__).parents[1] / "docs/pictures/bound.png", dpi=100)
