"""FITS, through Astropy. Rows stay in the file's order, which viewers show from the bottom up."""

import warnings
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from scatterscope.frames.axes import MICROMETRES, SECONDS, converted
from scatterscope.frames.readers.arrays import array_stack, choose_variable, image_stack
from scatterscope.frames.readers.raw import RawArray
from scatterscope.frames.stack import FrameStack, Selection, lossy


@dataclass
class _Section:
    """An image unit as an array that is read in parts, with BZERO and BSCALE applied."""

    unit: Any

    def __post_init__(self) -> None:
        self.shape = self.unit.shape
        self.dtype = self.unit.section[(slice(0, 1),) * len(self.shape)].dtype
        self.counts = None
        header, place = self.unit.header, self.unit.fileinfo()
        plain = not (place["file"].compression or hasattr(self.unit, "compression_type"))
        if plain and self.dtype == np.uint16 and header.get("BZERO") == 2**15:
            self.counts = RawArray(Path(place["file"].name), place["datLoc"], self.shape, ">u2")

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        if self.counts is not None:
            # A camera's usual type, for which one flipped bit does what takes Astropy three passes.
            return self.counts[key] ^ np.uint16(2**15)
        for axis, part in enumerate(key):
            if not isinstance(part, slice):
                keys = ((*key[:axis], slice(n, n + 1), *key[axis + 1 :]) for n in part.tolist())
                return np.concatenate([self[one] for one in keys], axis)
        return self.unit.section[key]


def _is_rounded(file: Any, number: int) -> bool:
    """Tile compression quantises floats, and H-compress with a scale rounds integers too."""
    header = file[number].header
    settings = {header[key]: header[f"ZVAL{key[5:]}"] for key in header if key.startswith("ZNAME")}
    return "ZSCALE" in file[number].columns.names or bool(settings.get("SCALE"))


def open_file(path: Path, selection: Selection) -> FrameStack:
    with warnings.catch_warnings():
        # Cameras write headers that break the standard, which does no harm.
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "File may have been truncated|Error validating header")
        file = fits.open(path, memmap=False, lazy_load_hdus=False)
    units = {n: unit for n, unit in enumerate(file) if unit.is_image and len(unit.shape) > 1}
    titles = [unit.name for unit in units.values()]
    arrays = {
        unit.name if titles.count(unit.name) == 1 and unit.name else str(number): _Section(unit)
        for number, unit in units.items()
    }
    contents = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    kinds = {title.rstrip("0123456789_") for title in titles if title != "PRIMARY"}
    chosen, *others = arrays.values() if arrays else [None]
    # Extensions that are alike, and differ in name only by a number, are one frame each.
    alike = len(kinds) == 1 and len(set(contents.values())) == 1 and len(chosen.shape) == 2  # type: ignore[union-attr]
    if others and alike and selection.variable is None and (len(others) > 1 or kinds == {""}):
        images = list(arrays.values())
        stack = image_stack(str(path), len(images), lambda n: images[n][:, :])
        chosen = images[0]
    else:
        chosen = arrays[choose_variable(path, contents, selection.variable)]
        if selection.frame_axis is None and len(chosen.shape) == 3:
            selection = replace(selection, frame_axis=0)
        stack = array_stack(str(path), chosen, selection)
    header = {**file[0].header, **chosen.unit.header}
    stack.pixel_size = converted(header.get("XPIXSZ"), "um", MICROMETRES)
    # Andor's kinetic cycle time.
    stack.frame_time = converted(header.get("KCT"), "s", SECONDS)
    if isinstance(chosen.unit, fits.CompImageHDU):
        with fits.open(path, disable_image_compression=True) as tables:
            rounded = _is_rounded(tables, file.index(chosen.unit))
        stack.findings += (lossy(path, "FITS tile compression"),) * rounded
    weakref.finalize(stack, file.close)
    return stack
