"""HDF5, which MATLAB 7.3 also uses."""

from pathlib import Path

import h5py

from scatterscope.frames.readers.arrays import NOT_NUMERIC, array_stack, choose_variable
from scatterscope.frames.stack import FrameStack, Selection


def open_file(path: Path, selection: Selection, matlab: bool = False) -> FrameStack:
    file = h5py.File(path, "r")
    contents = {}

    def note(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and not (matlab and name.startswith("#")):
            # MATLAB stores text as 16-bit integers.
            text = matlab and item.attrs.get("MATLAB_class") == b"char"
            shape = item.shape or ()
            contents[name] = (shape[::-1] if matlab else shape, NOT_NUMERIC if text else item.dtype)

    # A walk does not follow links, so a name that is given is looked up first.
    dataset = file.get(selection.variable) if selection.variable else None
    if not isinstance(dataset, h5py.Dataset):
        file.visititems(note)
        dataset = file[choose_variable(path, contents, selection.variable)]
    return array_stack(
        str(path),
        dataset,
        selection,
        frames_last=matlab,
        transposed=matlab,
        chunks=dataset.chunks or (1, *dataset.shape[1:]),
    )
