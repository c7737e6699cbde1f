"""What the raw counts show: saturation, and frames that were never exposed."""

import numpy as np

from scatterscope.core.findings import Finding

#: The top of an 8- to 16-bit converter, also where its counts are shifted up to fill 16 bits.
FULL_SCALES = {2**bits - 1 for bits in (8, 10, 12, 14, 16)} | {65472, 65520, 65532}
#: Clipping is reported from this share of the bright values, those over halfway from the mean to
#: the top. A share of all values would hide a small target's clipped peak on a large sensor. In
#: developed speckle this is 1 value in 10,000, which lowers the contrast by 0.1%.
NOTABLE_SHARE = 0.01
#: With fewer clipped values a frame, they are single events such as cosmic rays.
FEWEST_PER_FRAME = 0.01


class RawCounts:
    """Tallies the frames with the numbers `index`, each once, however often they are read."""

    def __init__(self, name: str, index: np.ndarray) -> None:
        self.name, self.index = name, index
        self.peaks = np.full(len(index), np.nan, np.float32)
        self.top, self.at_top, self.below_top, self.pixels = -np.inf, 0, 0, 0
        self.bright = 0

    def add(self, raw: np.ndarray, start: int) -> None:
        """Note the frames at the positions from `start`."""
        peaks = self.peaks[start : start + len(raw)]
        if not (new := np.isnan(peaks)).any():
            return
        raw = raw if new.all() else raw[new]
        highest = raw.max(axis=tuple(range(1, raw.ndim)))
        if not np.isfinite(highest).all():
            raw = np.nan_to_num(raw, posinf=0, neginf=0)
            highest = raw.max(axis=tuple(range(1, raw.ndim)))
        peaks[new], top = highest, highest.max()
        self.pixels += raw.size
        if top > self.top:
            self.top, self.at_top, self.below_top, self.bright = float(top), 0, 0, 0
        if top == self.top:
            below = raw != top
            self.at_top += raw.size - int(np.count_nonzero(below))
            self.below_top += int(np.count_nonzero(raw == (raw * below).max()))
        if top == self.top or self._is_clipped():
            halfway = (self.top + raw.mean(dtype=np.float64)) / 2
            self.bright += int(np.count_nonzero(raw > halfway.astype(raw.dtype)))

    def _is_clipped(self) -> bool:
        """Clipping piles up pixels at the highest value, where any real tail would thin out."""
        piled = self.at_top >= max(20, 3 * self.below_top)
        at_full_scale = self.top in FULL_SCALES and self.at_top > max(2, self.below_top)
        return (piled or at_full_scale) and self.at_top < self.pixels

    def findings(self) -> list[Finding]:
        findings, frames = [], np.count_nonzero(~np.isnan(self.peaks))
        notable = max(NOTABLE_SHARE * self.bright, FEWEST_PER_FRAME * frames)
        if self._is_clipped() and self.at_top >= notable:
            share = self.at_top / max(self.bright, self.at_top)
            message = (
                f"{self.at_top:,} pixel values of {self.name} are clipped at {self.top:g}, which "
                f"is {share:.0%} of the bright ones. What lay above that is lost, so results "
                "describe the clipped frames and not the light. Lower the exposure or the gain."
            )
            findings.append(Finding("saturation", message))
        # In photon counts, whose peaks are small, an empty frame is a valid one.
        blank, lit = self.peaks == 0, self.peaks[self.peaks > 0]
        if blank.any() and len(lit) and lit.min() >= 10:
            message = (
                f"{blank.sum():,} frames of {self.name} are all zero, first frame "
                f"{self.index[blank.argmax()]}, as when a recording stops early. They distort "
                "every statistic: leave them out with --slice."
            )
            findings.append(Finding("blank_frames", message))
        return findings
