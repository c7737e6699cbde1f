"""Reading time beside each format's own library, and the memory that a long recording takes.

python benchmarks/reading.py formats [--frames 5000]
python benchmarks/reading.py images [--frames 100000]
python benchmarks/reading.py region [--frames 200]
python benchmarks/reading.py memory [--frames 125000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import av
import h5py
import imagecodecs
import numpy as np
import scipy.io
import tifffile
import zarr
from common import print_table, run_command
from PIL import Image

from scatterscope import load_frames
from scatterscope.frames.readers.dispatch import open_file
from scatterscope.frames.stack import Selection
from scatterscope.frames.writers import write_stack


def speckle(count, size):
    return np.random.default_rng(0).gamma(4, 200, (count, size, size)).astype(np.uint16)


def processor_time(work, repeats):
    """The least of several times, with the file in the page cache."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def write_pages(path, frames, **options):
    with tifffile.TiffWriter(path) as tiff:
        for frame in frames:
            tiff.write(frame, **options)


def read_pages(path):
    with tifffile.TiffFile(path) as tiff:
        return np.stack([page.asarray() for page in tiff.pages])


def write_hdf5(path, frames, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("frames", data=frames, **options)


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["frames"][()]


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=128, height=128, pix_fmt="gray16le")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
        container.mux(stream.encode())


def read_video(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray() for frame in container.decode(video=0)])


def write_folder(suffix, save):
    def write(path, frames):
        path.mkdir()
        for number, frame in enumerate(frames):
            save(path / f"frame{number}{suffix}", frame)

    return write


def read_folder(load):
    return lambda path: np.stack([load(file) for file in path.iterdir()])


FOLDERS = {
    "png-folder": (
        write_folder(".png", lambda p, f: p.write_bytes(imagecodecs.png_encode(f, level=1))),
        read_folder(lambda path: imagecodecs.png_decode(path.read_bytes())),
    ),
    "bmp-folder": (
        write_folder(".bmp", lambda p, f: Image.fromarray(f.astype(np.uint8)).save(p)),
        read_folder(lambda path: np.asarray(Image.open(path))),
    ),
    "tiff-folder": (write_folder(".tif", tifffile.imwrite), read_folder(tifffile.imread)),
}
FILES = {
    "plain.npy": (np.save, np.load),
    "stored.npz": (np.savez, lambda path: np.load(path)["arr_0"]),
    "deflated.npz": (np.savez_compressed, lambda path: np.load(path)["arr_0"]),
    "contiguous.tif": (tifffile.imwrite, tifffile.imread),
    "pages.tif": (lambda p, f: write_pages(p, f, metadata=None), tifffile.imread),
    "appended.tif": (write_pages, read_pages),
    "zlib.tif": (lambda p, f: tifffile.imwrite(p, f, compression="zlib"), tifffile.imread),
    "plain.h5": (write_hdf5, read_hdf5),
    "lzf.h5": (lambda p, f: write_hdf5(p, f, compression="lzf"), read_hdf5),
    "v5.mat": (lambda p, f: scipy.io.savemat(p, {"f": f.transpose(1, 2, 0)}), scipy.io.loadmat),
    "array.zarr": (
        lambda p, f: zarr.create_array(p, data=f, chunks=(50, 128, 128)),
        lambda path: zarr.open(path)[:],
    ),
    "ffv1.mkv": (write_video, read_video),
}


def read_all(path):
    """Every channel, as the libraries read them."""
    stack = open_file(path, Selection(raw="128x128:uint16" if path.suffix == ".raw" else None))
    return sum(map(len, stack.chunks()))


def compare(folder, formats, frames, repeats):
    rows = []
    for name, (write, read) in formats.items():
        write(path := folder / name, frames)
        library = processor_time(lambda: read(path), repeats)  # noqa: B023
        ours = processor_time(lambda: read_all(path), repeats)
        rows.append({"format": name, "library s": library, "ours s": ours, "ratio": ours / library})
    print_table(rows)


def region(folder, count):
    frames, rows = np.broadcast_to(speckle(1, 2048), (count, 2048, 2048)), []
    for name in ("plain.npy", "contiguous.tif", "pages.tif", "plain.h5"):
        FILES[name][0](path := folder / name, frames)
        window = load_frames(path, region="900,900,64,64", frame_axis=0)
        rows.append({"format": name, "64×64 of 2048×2048, s": processor_time(window.to_array, 2)})
        path.unlink()
    print_table(rows)


def memory(folder, count):
    block, rows = speckle(1000, 128), []
    block[1::2, 50:70, 50:70] += 400
    for name in ("frames.npy", "frames.tif"):
        blocks = (block for _ in range(count // 1000))
        write_stack(path := folder / name, blocks, (count, 128, 128), np.uint16)
        for options in ([], ["--sequence", "background,static"]):
            out = ["--out", folder / "binned.npy", "--overwrite"]
            _, seconds, peak = run_command("prepare", path, "--bin", 4, *options, *out)
            rows.append({"file": name, "options": " ".join(options), "s": seconds, "peak GB": peak})
        path.unlink()
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["formats", "images", "region", "memory"])
    parser.add_argument("--frames", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.part == "formats":
            compare(Path(scratch), FILES | FOLDERS, speckle(arguments.frames or 5000, 128), 2)
        elif arguments.part == "images":
            compare(Path(scratch), FOLDERS, speckle(arguments.frames or 100_000, 32), 1)
        elif arguments.part == "region":
            region(Path(scratch), arguments.frames or 200)
        else:
            memory(Path(scratch), arguments.frames or 125_000)
