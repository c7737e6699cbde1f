"""Whether a codec that can work either way has lost anything, from its stream's own header."""

import itertools
import re
import struct
import zlib
from collections.abc import Iterable

import imagecodecs


class _Bits:
    """Reads numbers from bytes, from the highest bit of each, or with `little` from the lowest."""

    def __init__(self, data: bytes, little: bool = False) -> None:
        self.order = -1 if little else 1
        self.text = "".join(f"{byte:08b}"[:: self.order] for byte in data[:4096])
        self.at = 0

    def __call__(self, count: int) -> int:
        self.at += count
        return int(self.text[self.at - count : self.at][:: self.order] or "0", 2)

    def golomb(self) -> int:
        zeros = self.text.index("1", self.at) - self.at
        return self(2 * zeros + 1) - 1

    def one_of(self, *codes: tuple[int, int]) -> int:
        """JPEG XL's U32: two bits choose an offset, and a number of further bits to add."""
        offset, count = codes[self(2)]
        return offset + self(count)


def _jpeg(data: bytes) -> bool:
    """Only the frame header SOF3 is lossless, and only without a point transform."""
    at, lossless = 2, False
    while data[at + 1] != 0xDA:
        lossless |= data[at + 1] == 0xC3
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return not lossless or data[at + 1 + int.from_bytes(data[at + 2 : at + 4])] & 15 > 0


def _jpeg_2000(data: bytes) -> bool:
    """The 9/7 wavelet is lossy. The 5/3 one is too if its stream was cut to a rate or a quality,
    which no header says: the decoded image then takes more bytes to store than the stream has."""
    stream = data[data.index(b"\xff\x4f\xff\x51") :]
    style = stream.index(b"\xff\x52", 4 + int.from_bytes(stream[4:6]))
    transform, levels, wavelet = stream[style + 8], stream[style + 9], stream[style + 13]
    if wavelet == 0:
        return True
    again = imagecodecs.jpeg2k_encode(
        imagecodecs.jpeg2k_decode(data),
        codecformat="j2k",
        reversible=True,
        resolutions=levels + 1,
        mct=bool(transform),
    )
    stored, needed = (len(s) - s.index(b"\xff\x93") for s in (stream, bytes(again)))
    # Two lossless encoders differ by their block sizes, which is worth under 2%.
    return stored < 0.98 * needed - 8


def _jpeg_xl(data: bytes) -> bool:
    """Lossy streams store the colour space XYB, or hold a JPEG file (ISO/IEC 18181-1, annex D)."""
    if not data.startswith(b"\xff\x0a"):
        start = re.search(rb"jxl(?:c|p....)(?=\xff\x0a)", data, re.DOTALL)
        if start is None or b"jbrd" in data[: start.end() + 4096]:
            return True
        data = data[start.end() :]
    bits = _Bits(data[2:], little=True)

    def size() -> None:
        small = bits(1)
        for side in range(2):
            if side == 0 or not bits(3):
                _ = bits(5) if small else bits.one_of((1, 9), (1, 13), (1, 18), (1, 30))

    def depth() -> None:
        if bits(1):
            bits.one_of((32, 0), (16, 0), (24, 0), (1, 6))
            bits(4)
        else:
            bits.one_of((8, 0), (10, 0), (12, 0), (1, 6))

    size()
    if bits(1):
        return True
    if bits(1):
        bits(3)
        if bits(1):
            size()
        if bits(1):
            return True  # A preview, which no camera writes. Say what is safe.
        if bits(1):
            bits.one_of((100, 0), (1000, 0), (1, 10), (1, 30))
            bits.one_of((1, 0), (1001, 0), (1, 8), (1, 10))
            bits.one_of((0, 0), (0, 3), (0, 16), (0, 32))
            bits(1)
    depth()
    bits(1)
    for _ in range(bits.one_of((0, 0), (1, 0), (2, 4), (1, 12))):
        if not bits(1):
            kind = bits.one_of((0, 0), (1, 0), (2, 4), (18, 6))
            depth()
            bits.one_of((0, 0), (3, 0), (4, 0), (1, 3))
            bits(8 * bits.one_of((0, 0), (0, 4), (16, 5), (48, 10)) + (kind == 0))
    return bool(bits(1))


def _jpeg_xr(data: bytes) -> bool:
    """Encoders use scaled arithmetic exactly when they quantise (ITU-T T.832, 8.3 and 8.4)."""
    bits = _Bits(data[data.index(b"WMPHOTO\0") + 9 :])
    tiled, _, short, _, window, trimmed, _ = map(bits, (1, 7, 1, 1, 1, 1, 12))
    bits(32 if short else 64)
    bits((bits(12) + bits(12)) * (8 if short else 16) if tiled else 0)
    bits(24 * window + 3)
    scaled, bands_left_out = bits(1), bits(4)
    return bool(scaled or bands_left_out or trimmed)


def _lerc(data: bytes) -> bool:
    """The header has the largest error allowed. Under 1, whole numbers come back exactly."""
    version = int.from_bytes(data[6:10], "little")
    at = 10 + 4 * (version >= 3) + 4 * (5 + (version >= 4))
    (kind,) = struct.unpack_from("<i", data, at)
    (error,) = struct.unpack_from("<d", data, at + 4 + 8 * (version >= 6))
    return error > 0 if kind >= 6 else error >= 1


def lossy_codec(data: bytes, otherwise: str) -> str | None:
    """The name of the codec of one compressed image if it has lost something, and else None.

    A stream that is not recognised is taken to be lossy, under the name `otherwise`.
    """
    if otherwise == "LERC" and not data.startswith(b"Lerc2"):
        data = zlib.decompress(data) if data[0] == 0x78 else bytes(imagecodecs.zstd_decode(data))
    for name, signature, has_lost in (
        ("JPEG", rb"\xff\xd8", _jpeg),
        ("JPEG 2000", rb"\xff\x4f|....jP  ", _jpeg_2000),
        ("JPEG XL", rb"\xff\x0a|....JXL ", _jpeg_xl),
        ("JPEG XR", rb"II\xbc|WMPHOTO", _jpeg_xr),
        ("LERC", rb"Lerc2", _lerc),
        ("WebP", rb"RIFF....WEBP", lambda stream: b"VP8L" not in stream[:64]),
    ):
        if re.match(signature, data, re.DOTALL):
            return name if has_lost(data) else None
    return otherwise


def _vp9_frames(packet: bytes) -> list[bytes]:
    """A packet may hold hidden frames too, and then ends with a list of their sizes (annex B)."""
    if packet[-1] >> 5 != 0b110:
        return [packet]
    count, width = (packet[-1] & 7) + 1, (packet[-1] >> 3 & 3) + 1
    listing = packet[-1 - count * width : -1]
    sizes = [int.from_bytes(listing[at * width :][:width], "little") for at in range(count)]
    return [packet[start:] for start in itertools.accumulate(sizes[:-1], initial=0)]


def _vp9(frame: bytes) -> bool:
    """A frame is lossless if all its quantisers are 0 (the VP9 specification, 6.2 and 7.2.9)."""
    bits = _Bits(frame[:48])
    profile = (bits(3) & 1) + 2 * bits(1)
    bits(int(profile == 3))
    if bits(1):
        return False  # An earlier frame is shown again.
    is_key, shown, resilient = not bits(1), bits(1), bits(1)
    is_intra = is_key or bool(bits(1 - shown))
    bits(0 if is_key or resilient else 2)
    bits(24 * is_intra)
    if is_key or (is_intra and profile):
        bits(int(profile >= 2))
        bits(profile % 2 if bits(3) == 7 else 1 + 3 * (profile % 2))
    bits(0 if is_key else 8 if is_intra else 20)
    # The size, unless a reference frame gives it, and then the size for display.
    bits(0 if not is_intra and any(bits(1) for _ in range(3)) else 32)
    bits(32 * bits(1))
    if not is_intra:
        bits(0 if bits(2) & 1 else 2)
    bits(2 * (not resilient) + 2 + 9)
    if bits(1) and bits(1):
        for _ in range(6):
            bits(7 * bits(1))
    # The base quantiser, its three offsets, and segments, which may have their own.
    return bool(bits(8) or any(bits(5 * bits(1)) for _ in range(3)) or bits(1))


def is_lossless_vp9(packets: Iterable[bytes]) -> bool:
    """Each frame of VP9 has quantisers of its own, so all are examined until one has lost."""
    return not any(_vp9(frame) for packet in packets for frame in _vp9_frames(packet))


def is_lossless_video(codec: str, header: bytes) -> bool:
    """Whether the start of a stream of H.264 or H.265 declares it lossless."""
    if codec == "hevc":
        # x265 lists its settings there.
        return b" lossless" in header
    # The sequence parameters of a 4:4:4 profile, up to the flag that bypasses the transform.
    found = re.search(rb"[\x27\x47\x67][\xf4\x2c][\x00\x10].", header, re.DOTALL)
    if codec != "h264" or found is None:
        return False
    bits = _Bits(header[found.end() : found.end() + 16])
    bits.golomb()
    bits(int(bits.golomb() == 3))
    bits.golomb(), bits.golomb()
    return bool(bits(1))
