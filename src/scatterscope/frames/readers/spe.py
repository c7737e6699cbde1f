"""Princeton Instruments' SPE, versions 2 and 3, whose header imageio reads."""

import warnings
from pathlib import Path
from xml.etree import ElementTree

import imageio.v3 as imageio

from scatterscope.core.errors import InputError
from scatterscope.frames.axes import incomplete
from scatterscope.frames.readers.raw import RawArray
from scatterscope.frames.stack import FrameStack, Selection

HEADER_BYTES = 4100
#: Where the header has the number of frames.
COUNT_AT = 1446


def open_file(path: Path, selection: Selection) -> FrameStack:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with imageio.imopen(path, "r", plugin="SPE") as file:  # type: ignore[call-overload]
            layout, metadata = file.properties(index=...), file.metadata(sdt_control=False)
    with path.open("rb") as raw:
        listed = int.from_bytes(raw.read(HEADER_BYTES)[COUNT_AT : COUNT_AT + 4], "little")
    shape, stride = tuple(map(int, layout.shape)), None
    if "__xml" in metadata:
        # Version 3 may put time stamps between frames, which imageio would read as pixels.
        frame = ElementTree.fromstring(metadata["__xml"]).find(".//{*}DataBlock[@type='Frame']")
        if frame is not None:
            if len(regions := frame.findall("{*}DataBlock")) > 1:
                raise InputError(
                    f"{path}: has {len(regions)} regions of the sensor. Export one from LightField."
                )
            stride = int(frame.get("stride", 0))
    frames = RawArray(path, HEADER_BYTES, shape, layout.dtype, stride)
    return frames.stack(path, findings=incomplete(path, shape[0], listed))
