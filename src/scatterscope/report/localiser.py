"""The figures of a localiser's training."""

from scatterscope.locate.training import Training
from scatterscope.report.losses import loss_plot
from scatterscope.report.measurement import error_plot
from scatterscope.report.plot import Plot


def plots(result: Training) -> list[Plot]:
    """The errors of each labelled parameter, and the loss curves of an estimator that has any."""
    caption = "A dot for each estimate from a frame that was kept from training."
    figures = [
        error_plot(result.held_out, result.parameters, result.units, index, caption)
        for index, name in enumerate(result.parameters)
        if name in set(result.held_out.get("parameter", []))
    ]
    return [*figures, loss_plot(result.history.records)] if result.history else figures
