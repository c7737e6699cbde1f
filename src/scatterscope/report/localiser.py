"""The figures of a localiser's training."""

from scatterscope.locate.training import Training
from scatterscope.report.losses import loss_plot
from scatterscope.report.plot import Plot


def plots(result: Training) -> list[Plot]:
    """The loss curves, for an estimator that has any."""
    return [loss_plot(result.history.records)] if result.history else []
