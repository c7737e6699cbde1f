"""PNG, BMP, JPEG and other single images, at their full bit depth."""

from pathlib import Path

import numpy as np
from PIL import Image

from scatterscope.frames.stack import FrameStack, Selection


def open_file(path: Path, selection: Selection) -> FrameStack:
    image = np.asarray(Image.open(path))[None]
    return FrameStack(str(path), image.shape, image.dtype, lambda _: image, selection.channel)
