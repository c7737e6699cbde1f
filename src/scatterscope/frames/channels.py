"""One channel of a recording: a channel of its axes, a colour, or a colour of its mosaic."""

import numpy as np

from scatterscope.core.errors import InputError, require_choice
from scatterscope.frames.axes import ALL, CHANNEL, TIME, describe_axes
from scatterscope.frames.mosaic import COLOURS, one_colour
from scatterscope.frames.stack import FrameStack


def _along(stack: FrameStack, key: str, channel: str) -> FrameStack:
    axis = stack.axes[key]
    if key != CHANNEL:
        # The axis stands in for channels, so it is counted, whatever its unit.
        numbers = np.unique(axis.values, return_inverse=True)[1]
        axis = type(axis)(numbers)
    if ":" in channel or not (found := axis.matches(channel)).any():
        raise InputError(f"{stack.name}: --channel must be one of {axis.listing()}, not {channel}.")
    chosen = stack.take(np.flatnonzero(found))
    del chosen.axes[key]
    return chosen


def choose_channel(
    stack: FrameStack, channel: int | str | None, frame_axis: int | None = None
) -> FrameStack:
    """The frames of `channel`. Without one, the file must have only one, or colours to average."""
    axis = stack.axes.get(CHANNEL)
    if channel is None:
        if axis is not None and axis.varies() and not axis.doubtful:
            raise InputError(
                f"{stack.name}: has several channels. Pick one with --channel. Its axes are: "
                f"{describe_axes(stack.axes)}."
            )
        if stack.in_colour:
            stack.stored(np.arange(1))
        return stack
    choice = str(channel).strip().lower()
    if axis is not None and stack.colours and (axis.doubtful or not axis.varies()):
        axis = None
    if axis is not None and (axis.varies() or axis.matches(choice).any()):
        return _along(stack, CHANNEL, choice)
    if stack.colours:
        names = COLOURS if stack.colours >= len(COLOURS) else ()
        require_choice(
            f"{stack.name}: --channel", choice, [*map(str, range(stack.colours)), *names]
        )
        return stack.colour(names.index(choice) if choice in names else int(choice))
    varying = [key for key, axis in stack.axes.items() if axis.varies()]
    if len(varying) == 2 and choice.isdigit():
        time = varying.index(TIME) if TIME in varying else 0
        return _along(stack, varying[1 - (time if frame_axis is None else frame_axis % 2)], choice)
    if choice == ALL or (mosaic := one_colour(stack, choice)) is stack:
        require_choice(f"{stack.name}: --channel", choice, ["0", ALL])
        return stack
    return mosaic
