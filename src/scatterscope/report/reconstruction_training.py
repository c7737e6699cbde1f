"""The figures of a reconstructor's training."""

from scatterscope.reconstruct.training import Training
from scatterscope.report.losses import loss_plot
from scatterscope.report.plot import Plot


def plots(result: Training) -> list[Plot]:
    return [loss_plot(result.history)] if result.history else []
