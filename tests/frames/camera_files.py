"""Writers of cameras' formats, for tests and benchmarks. Most have no library that writes them,
so they follow the layout that their readers document."""

import json
import re
import struct
import zlib

import numpy as np
import tifffile


def _tiff_with_header(path, header, images, metadata):
    """A TIFF as Micro-Manager writes it, and the offsets of each page, its pixels and metadata."""
    data, offsets = bytearray(b"II*\0" + struct.pack("<I", 8 + len(header)) + header), []
    for number, (image, own) in enumerate(zip(images, metadata, strict=True)):
        text = json.dumps(own).encode().ljust(64)
        text += b" " * (len(text) % 2)
        pixels = len(data) + 2 + 12 * 9 + 4
        after = pixels + image.nbytes
        tags = [(256, 4, 1, image.shape[1]), (257, 4, 1, image.shape[0]), (258, 3, 1, 16)]
        tags += [(259, 3, 1, 1), (262, 3, 1, 1), (273, 4, 1, pixels), (278, 4, 1, image.shape[0])]
        tags += [(279, 4, 1, image.nbytes), (51123, 2, len(text), after)]
        offsets.append((len(data), pixels, after, len(text)))
        data += struct.pack("<H", 9) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        data += struct.pack("<I", (after + len(text)) * (number + 1 < len(images)))
        data += image.astype("<u2").tobytes() + text
    path.write_bytes(data)
    return offsets


def micro_manager(path, images, places=None, index=True, **summary):
    """`places` holds each image's channel, plane, time and position."""
    places = places or [(0, 0, time, 0) for time in range(len(images))]
    summary = {"MicroManagerVersion": "2.0", "Prefix": "run", "Frames": len(images)} | summary
    text = json.dumps(summary).encode()
    text += b" " * (len(text) % 2)
    keys = ("ChannelIndex", "SliceIndex", "FrameIndex", "PositionIndex")
    metadata = [
        dict(zip(keys, place, strict=True)) | {"ElapsedTime-ms": 20.0 * place[2], "PixelSizeUm": 2}
        for place in places
    ]
    header = struct.pack("<8I", 54773648, 0, 483765892, 0, 99384722, 0, 2355492, len(text)) + text
    offsets = _tiff_with_header(path, header, images, metadata)
    if index:
        with path.open("r+b") as file:
            end = file.seek(0, 2)
            file.write(struct.pack("<II", 3453623, len(images)))
            for place, (page, *_) in zip(places, offsets, strict=True):
                file.write(struct.pack("<5I", *place, page))
            file.seek(12)
            file.write(struct.pack("<I", end))


def ndtiff(folder, images, places=None, per_file=10**9):
    """`places` holds a dictionary of axes for each image."""
    places = places or [{"time": time} for time in range(len(images))]
    folder.mkdir()
    summary, index = json.dumps({"z-step_um": 0.25}).encode().ljust(32), bytearray()
    header = struct.pack("<5I", 483729, 3, 3, 2355492, len(summary)) + summary
    for part, start in enumerate(range(0, len(images), per_file)):
        name, kept = f"run_NDTiffStack{f'_{part}' * (part > 0)}.tif", slice(start, start + per_file)
        offsets = _tiff_with_header(folder / name, header, images[kept], places[kept])
        for place, (_, pixels, after, size) in zip(places[kept], offsets, strict=True):
            for text in (json.dumps(place).encode(), name.encode()):
                index += struct.pack("<I", len(text)) + text
            index += struct.pack("<8I", pixels, *images.shape[:0:-1], 1, 0, after, size, 0)
    (folder / "NDTiff.index").write_bytes(index)


def ome(path, images, axes, **metadata):
    tifffile.imwrite(path, images, photometric="minisblack", metadata={"axes": axes, **metadata})


def czi(path, frames, compression=None):
    from pylibCZIrw.czi import create_czi

    with create_czi(str(path), compression_options=compression) as file:
        for time, frame in enumerate(frames):
            file.write(frame[..., None], plane={"T": time})


def spe(path, frames, stamps=False):
    """Version 2, or with `stamps` version 3 with a time stamp after each frame."""
    header, (count, height, width) = bytearray(4100), frames.shape
    body = b"".join(frame.astype("<u2").tobytes() + b"\xff" * 16 * stamps for frame in frames)
    for offset, code, value in [(42, "H", width), (656, "H", height), (108, "h", 3)]:
        struct.pack_into("<" + code, header, offset, value)
    struct.pack_into("<i", header, 1446, count)
    struct.pack_into("<f", header, 1992, 3 if stamps else 2.5)
    struct.pack_into("<Q", header, 678, (4100 + len(body)) * stamps)
    footer = (
        '<SpeFormat xmlns="http://www.princetoninstruments.com/spe/2009"><DataFormat>'
        f'<DataBlock type="Frame" count="{count}" stride="{len(body) // count}">'
        '<DataBlock type="Region"/></DataBlock></DataFormat></SpeFormat>'
    )
    path.write_bytes(header + body + footer.encode() * stamps)


def seq(path, frames):
    count, height, width = frames.shape
    size = frames[0].nbytes
    block = -(-(size + 8) // 512) * 512
    header = struct.pack("<L24sll512s", 0xFEED, "Norpix seq".encode("utf-16-le"), 5, 1024, b"")
    header += struct.pack(
        "<9Ld", width, height, 8 * frames.itemsize, 12, size, 100, count, 0, block, 99
    )
    with path.open("wb") as file:
        file.write(header.ljust(8192, b"\0"))
        for number, frame in enumerate(frames):
            stamp = struct.pack("<LHH", 10**9 + number // 50, number % 50 * 20, 0)
            file.write((frame.tobytes() + stamp).ljust(block, b"\0"))


def cine(path, frames):
    from pims.cine import SETUP_FIELDS

    count, height, width = frames.shape
    sizes = [struct.calcsize("<" + code) for _, code in SETUP_FIELDS]
    places = dict(zip(dict(SETUP_FIELDS), np.cumsum([0, *sizes]).tolist(), strict=False))
    setup = bytearray(sum(sizes))
    struct.pack_into("<H", setup, places["length"], len(setup))
    struct.pack_into("<I", setup, places["frame_rate"], 50)
    struct.pack_into("<I", setup, places["software_version"], 800)
    times = struct.pack("<IHH", 8 + 8 * count, 1002, 1) + struct.pack("<Q", 10**9 << 32) * count
    exposures = struct.pack("<IHH", 8 + 4 * count, 1003, 0) + bytes(4 * count)
    table, size = 84 + len(setup + times + exposures), frames[0].nbytes
    with path.open("wb") as file:
        fields = (44, 0, 1, 0, count, 0, count, 44, 84, table, 10**9 << 32)
        file.write(struct.pack("<2s3HiIiIIIIQ", b"CI", *fields))
        file.write(struct.pack("<IiiHHIIiiII", 40, width, height, 1, 16, 0, size, 50000, 0, 0, 0))
        file.write(setup + times + exposures)
        file.write((table + 8 * count + (size + 8) * np.arange(count, dtype="<i8")).tobytes())
        for frame in frames:
            file.write(struct.pack("<II", 8, size) + frame[::-1].tobytes())


def dcimg(path, frames, old=False):
    """The newer layout has a counter in four pixels of the sensor's row 1023, here row 3."""
    count, height, width = frames.shape
    size, header = frames[0].nbytes, bytearray(1024)
    struct.pack_into("<8sI20xIII", header, 0, b"DCIMG", 7 if old else 0x1000000, 1, count, 112)
    stamps = [struct.pack("<II", 1000 + n // 50, n % 50 * 20_000) for n in range(count)]
    if old:
        fields = (count, 2, width, 2 * width, height, size, 912, 912 + count * size)
        struct.pack_into("<II4xIIII8xIQ", header, 112 + 32, *fields)
        footer = struct.pack("<8xQ24xI", 144, 272 + 12 * count).ljust(272, b"\0")
        counter = np.arange(count, dtype="<u4").tobytes()
        path.write_bytes(header + frames.tobytes() + footer + counter + b"".join(stamps))
        return
    fields = (count, 2, width, height, 2 * width, size, 912)
    struct.pack_into("<II4xIIII8xQ", header, 112 + 60, *fields)
    struct.pack_into("<4H", header, 112 + 712, 0, width, 1020, height)
    with path.open("wb") as file:
        file.write(header)
        for number, frame in enumerate(frames):
            marked = frame.copy()
            marked[3, :4] = 65535
            footer = struct.pack("<I", number) + stamps[number] + frame[3, :4].tobytes()
            file.write(marked.tobytes() + footer.ljust(32, b"\0"))


def nd2_like(path, template, frames):
    """The ND2 file `template`, of two 16-bit channels, with these (exposure, row, column, channel)
    `frames` in place of its own. No library writes the format's metadata."""
    data, (_, height, width, _) = bytearray(template.read_bytes()), frames.shape
    for key, value in {"uiWidth": width, "uiWidthBytes": 4 * width, "uiHeight": height}.items():
        name = f"{key}\0".encode("utf-16-le")
        for found in re.finditer(re.escape(bytes([len(key) + 1]) + name), bytes(data)):
            struct.pack_into("<I", data, found.end(), value)

    def append(name, content):
        start = len(data)
        data.extend(struct.pack("<IIQ", 0x0ABECEDA, len(name), len(content)) + name + content)
        return struct.pack("<QQ", start, len(content))

    (start,) = struct.unpack("<Q", data[-8:])
    _, skip = struct.unpack_from("<II", data, start)
    listing = bytes(data[start + 16 + skip :]).partition(b"ND2 CHUNK MAP SIGNATURE")[0]
    listing = re.sub(rb"ImageDataSeq\|\d+!.{16}", b"", listing, flags=re.DOTALL)
    for number, frame in enumerate(frames):
        name = b"ImageDataSeq|%d!" % number
        listing += name + append(name.ljust(4072, b"\0"), bytes(8) + frame.tobytes())
    end = b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(data))
    append(b"ND2 FILEMAP SIGNATURE NAME 0001!", listing + end)
    path.write_bytes(data)


def grey_png(path, levels, bits):
    """A PNG of fewer than 8 bits."""
    height, width = levels.shape
    planes = np.unpackbits(levels[..., None], axis=2)[..., 8 - bits :].reshape(height, -1)
    rows = np.pad(np.packbits(planes, axis=1), ((0, 0), (1, 0)))
    header = struct.pack(">IIB4x", width, height, bits)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
