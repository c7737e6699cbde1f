"""Colour mosaics: frames in which each pixel of a 2×2 cell lies behind a filter of its own.

One pixel of each cell is kept, and fills the cell. Binning by 2 then gives that colour's own
image, while lengths stay in camera pixels.
"""

import numpy as np

from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.findings import Finding
from scatterscope.frames.stack import FrameStack, Window

COLOURS = ("red", "green", "blue")
PLACES = ("top left", "top right", "bottom left", "bottom right")
#: Without a mosaic, a pixel is above all four neighbours in at most a quarter of the cells. That
#: it is in this share of `FEWEST_CELLS` then has a chance of 10⁻⁶.
SHARE, FEWEST_CELLS = 0.7, 25
#: The odd and even rows or columns of a monochrome sensor differ by a few per cent at most.
LEAST_CONTRAST = 0.1


def fill_cells(frames: np.ndarray, place: int) -> np.ndarray:
    """(..., row, column) frames in which the pixel at `place` of each 2×2 cell fills the cell."""
    rows, columns = (
        np.minimum(np.arange(size) // 2, (size - first - 1) // 2) * 2 + first
        for size, first in zip(frames.shape[-2:], divmod(place, 2), strict=True)
    )
    return frames.take(rows, -2).take(columns, -1)


def filter_levels(image: np.ndarray) -> np.ndarray | None:
    """The mean of each of the four places over the lit cells, or None if there is no mosaic."""
    rows, columns = (size // 2 - 2 for size in image.shape)
    if min(rows, columns) < 2 or rows * columns < FEWEST_CELLS or not image.min() >= 0:
        return None

    def pixels(row: int, column: int) -> np.ndarray:
        return image[2 + row :: 2, 2 + column :: 2][:rows, :columns]

    places = [divmod(place, 2) for place in range(4)]
    cells = np.sum([pixels(*place) for place in places], axis=0)
    floor, peak = cells.min(), np.partition(cells.ravel(), -8)[-8]
    lit = np.nonzero(cells >= floor + 0.1 * (peak - floor))
    if len(lit[0]) < FEWEST_CELLS:
        return None
    lit = tuple(numbers[:: max(1, len(numbers) // 2001) | 1] for numbers in lit)
    levels = np.array([pixels(*place)[lit].mean() for place in places])
    if np.ptp(levels) <= LEAST_CONTRAST * levels.max():
        return None
    for sign in (1, -1):
        row, column = places[int(np.argmax(sign * levels))]
        steps = ((0, 1), (0, -1), (1, 0), (-1, 0))
        around = np.array([pixels(row + down, column + right)[lit] for down, right in steps])
        if np.mean((sign * (pixels(row, column)[lit] - around) > 0).all(axis=0)) > SHARE:
            return levels
    return None


def _place(levels: np.ndarray, colour: str | None) -> int:
    """The two greens share a diagonal. Of the others, the brighter is taken for the laser's."""
    if colour is not None and colour.isdigit():
        return int(colour)
    diagonals = sorted([(0, 3), (1, 2)], key=lambda pair: abs(levels[pair[0]] - levels[pair[1]]))
    places = range(4) if colour is None else diagonals[colour != "green"]
    # Noise must not choose between the greens, or two recordings would lie a pixel apart.
    bright = (1 - LEAST_CONTRAST) * max(levels[place] for place in places)
    return next(place for place in places if levels[place] >= bright)


def at_place(stack: FrameStack, place: int) -> FrameStack:
    """The stack with the pixel at `place` in the whole of each cell."""

    def fetch(numbers: np.ndarray, window: Window) -> np.ndarray:
        # Whole cells, and one more before them, as a cell at the sensor's edge may lack the pixel.
        outer, inner = [], []
        for part, size in zip(window, stack.shape[1:], strict=True):
            start, stop, _ = part.indices(size)
            low = max(0, start // 2 * 2 - 2)
            outer.append(slice(low, stop + stop % 2))
            inner.append(slice(start - low, stop - low))
        return fill_cells(stack.fetch(numbers, (outer[0], outer[1])), place)[:, *inner]

    filled = stack.through(fetch)
    filled.mosaic = place
    return filled


def one_colour(stack: FrameStack, colour: str | None = None) -> FrameStack:
    """One colour of a mosaic, by default the brightest. Any other stack is returned as it is."""
    if stack.colours or stack.mosaic is not None or min(stack.shape[1:]) < 8:
        return stack
    # Near the start, since video is decoded from there.
    numbers = np.unique(np.linspace(0, min(len(stack), 48) - 1, 4).astype(int))
    try:
        image = stack.stored(numbers).mean(axis=0, dtype=np.float32)
    except InputError:
        # These frames may lie outside the slice. If not, reading them reports the fault.
        return stack
    if (levels := filter_levels(image)) is None:
        return stack
    if colour is not None:
        require_choice(f"{stack.name}: --channel", colour, [*"0123", *COLOURS, "all"])
    place = _place(levels, colour)
    message = (
        f"{stack.name} is a colour mosaic: the pixels of its 2×2 cells average "
        f"{', '.join(f'{level:.4g}' for level in levels)}. Only the {PLACES[place]} one was used, "
        "so the frames are binned by 2 or more; lengths stay in camera pixels."
    )
    if colour is None:
        message += " Pick another with --channel 0 to 3, or keep every pixel with --channel all."
    filled = at_place(stack, place)
    filled.findings += (Finding("colour_mosaic", message),)
    return filled
