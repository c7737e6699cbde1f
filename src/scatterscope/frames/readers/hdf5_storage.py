"""Where and how an HDF5 dataset is stored: its chunks, its filters and its other files."""

import itertools
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.extras import import_extra
from scatterscope.frames.readers.absent import chunk_grid

#: Registered filters that round. ZFP does unless its mode is reversible.
LOSSY_FILTERS = {32013: "ZFP", 32017: "SZ", 32019: "JPEG", 32024: "SZ3", 32028: "SPERR"}
BLOSC = 32001


class BloscChunks:
    """A dataset whose chunks a program compressed itself, and stored without the filter's
    settings. Blosc's plugin crashes the process on those."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    @staticmethod
    def needed(dataset: h5py.Dataset) -> bool:
        layout = dataset.id.get_create_plist()
        filters = [layout.get_filter(number) for number in range(layout.get_nfilters())]
        bare = any(code == BLOSC and len(settings) < 4 for code, _, settings, _ in filters)
        if bare and len(filters) > 1:
            raise ValueError("its Blosc filter has no settings")
        return bare

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        from imagecodecs import blosc_decode

        sizes = self.dataset.chunks
        wanted = [np.arange(length)[part] for length, part in zip(self.shape, key, strict=True)]
        starts = [numbers // size * size for numbers, size in zip(wanted, sizes, strict=True)]
        out = np.empty([len(numbers) for numbers in wanted], self.dtype)
        for corner in itertools.product(*(np.unique(start).tolist() for start in starts)):
            skipped, data = self.dataset.id.read_direct_chunk(corner)
            chunk = np.frombuffer(data if skipped else blosc_decode(data), self.dtype)
            inside = [start == at for start, at in zip(starts, corner, strict=True)]
            local = [n[mask] - at for n, mask, at in zip(wanted, inside, corner, strict=True)]
            out[np.ix_(*inside)] = chunk.reshape(sizes)[np.ix_(*local)]
        return out


def chunks_present(dataset: h5py.Dataset) -> np.ndarray:
    if not dataset.chunks:
        return np.full((1,) * dataset.ndim, dataset.id.get_storage_size() > 0)
    grid = chunk_grid(dataset.shape, dataset.chunks)
    if dataset.id.get_num_chunks() >= math.prod(grid):
        return np.ones((1,) * dataset.ndim, bool)
    present = np.zeros(grid, bool)
    dataset.id.chunk_iter(
        lambda chunk: present.__setitem__(
            tuple(np.floor_divide(chunk.chunk_offset, dataset.chunks)), True
        )
    )
    return present


def _last_selected(space: Any) -> np.ndarray | None:
    """The last index of a selection along each axis, unless it is all or has no end."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return None
    last = np.array(space.get_select_bounds()[1], float)
    return last if last.max() < 2**62 else None


def storage(path: Path, dataset: h5py.Dataset, depth: int = 0) -> tuple[set[str], set[str]]:
    """The files that hold a dataset, and its lossy filters. HDF5 reads zeros for absent sources."""
    here, layout = Path(dataset.file.filename), dataset.id.get_create_plist()
    files, codecs = {str(here.absolute())}, set()

    def refuse(problem: str) -> InputError:
        return InputError(f"{path}: {dataset.name} {problem}. Copy all files of the recording.")

    for code, _, settings, _ in map(layout.get_filter, range(layout.get_nfilters())):
        if not h5py.h5z.filter_avail(code) and not BloscChunks.needed(dataset):
            import_extra("hdf5plugin", "hdf5")
        if code == h5py.h5z.FILTER_SCALEOFFSET and dataset.dtype.kind == "f":
            codecs.add("HDF5's scale-offset filter")
        elif code in LOSSY_FILTERS and not (code == 32013 and settings[-1] >> 20 == 2176):
            codecs.add(LOSSY_FILTERS[code])
    for name, offset, size in dataset.external or ():
        needed = offset + min(size, dataset.nbytes)
        if not Path(name).is_file() or Path(name).stat().st_size < needed:
            raise refuse(f"is stored in {name}, which is absent or cut short")
        files.add(name)
    if not dataset.is_virtual or depth > 8:
        return files, codecs
    covered = 0.0
    for space, name, inner, part in dataset.virtual_sources():
        places = [here] if name == "." else [Path(name), here.parent / name]
        places = [*places[::-1], here.parent / Path(name).name]
        if "%b" in name + inner:
            covered = math.inf
            continue
        if (found := next(filter(Path.is_file, places), None)) is None:
            raise refuse(f"takes frames from {name}, which is absent")
        with h5py.File(found, "r") as file:
            source, last = file.get(inner), _last_selected(part)
            if not isinstance(source, h5py.Dataset):
                raise refuse(f"takes frames from {inner} in {name}, which is absent")
            endless = space.get_select_type() != h5py.h5s.SEL_ALL and _last_selected(space) is None
            count = source.size if endless else space.get_select_npoints()
            short = count > source.size or (last is not None and (last >= source.shape).any())
            if short or not (source.is_virtual or chunks_present(source).all()):
                raise refuse(f"takes frames from {name}, in which some are absent")
            if BloscChunks.needed(source):
                raise ValueError(f"the Blosc filter of {name} has no settings")
            more, lost = storage(path, source, depth + 1)
        files, codecs, covered = files | more, codecs | lost, covered + count
    if covered < dataset.size:
        raise refuse(f"has sources for only {int(covered):,} of its {dataset.size:,} values")
    return files, codecs
