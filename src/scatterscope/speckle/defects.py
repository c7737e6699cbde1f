"""Hot and dead pixels, which would pass for contrast and hide the offset."""

import numpy as np
import torch
from scipy import ndimage

from scatterscope.core.findings import Finding

#: Even speckle finer than the pixels stands out this far in only one pixel of 100,000.
OUTLIER = 12
_CROSS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]) / 4


class Defects:
    """The pixels that stand far out from their neighbours in the mean of a sample of frames."""

    def __init__(self, sample: torch.Tensor) -> None:
        # Continued with its slope, so that the frame's edge does not stand out.
        mean = np.pad(sample.mean(0).cpu().numpy(), 1, "reflect", reflect_type="odd")
        curvature = np.pad((mean - ndimage.convolve(mean, _CROSS))[1:-1, 1:-1], 1, "reflect")
        # Beside a defect the image curves the other way. Beside a bright grain's peak it does not.
        isolated = curvature * ndimage.convolve(curvature, _CROSS) < -0.05 * curvature**2
        roughness = np.abs(curvature)
        usual = np.maximum(1.25 * ndimage.uniform_filter(roughness, 21), 0.2 * roughness.mean())
        excess = np.abs(mean - ndimage.median_filter(mean, 3))
        self.rows, self.columns = np.nonzero((isolated & (excess > OUTLIER * usual))[1:-1, 1:-1])

    def repair(self, frames: torch.Tensor) -> torch.Tensor:
        """Replace them, in place, by the mean of their four neighbours."""
        y, x = self.rows, self.columns
        last_y, last_x = (length - 1 for length in frames.shape[1:])
        around = [
            frames[:, abs(y - 1), x],
            frames[:, y, abs(x - 1)],
            frames[:, last_y - abs(last_y - y - 1), x],
            frames[:, y, last_x - abs(last_x - x - 1)],
        ]
        frames[:, y, x] = torch.stack(around).mean(0)
        return frames

    def findings(self) -> list[Finding]:
        if not len(self.rows):
            return []
        message = (
            f"{len(self.rows):,} pixels are hot or dead, the first at x {self.columns[0]}, y "
            f"{self.rows[0]} of the prepared frames. They were replaced by their neighbours' mean."
        )
        return [Finding("bad_pixels", message)]
