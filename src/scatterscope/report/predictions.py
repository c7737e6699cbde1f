"""The figure of a table of positions."""

from matplotlib.axes import Axes

from scatterscope.locate.prediction import Predictions
from scatterscope.report.plot import Plot


def plots(result: Predictions) -> list[Plot]:
    """The target's track."""
    table = result.table

    def paint(axes: Axes) -> None:
        for axis in "xy":
            axes.plot(table["frame"], table[axis], ".", ms=2, label=axis, rasterized=True)
        doubtful = table[~table["confident"]]
        if len(doubtful):
            axes.plot(doubtful["frame"], doubtful[["x", "y"]], "kx", ms=3, rasterized=True)
        axes.set(xlabel="frame", ylabel=f"position ({result.unit.replace('um', 'µm')})")
        axes.legend(markerscale=4)

    return [Plot("track", "Track", "Crosses mark frames that are not confident.", table, paint)]
