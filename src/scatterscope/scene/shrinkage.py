"""Taking the noise out of a fitted response, so that its slopes are those of the light.

Every step is Wiener's: a part is kept as far as its power stands above the noise's.
"""

import numpy as np
from scipy import fft, linalg, ndimage

#: Power is averaged over about 30 neighbours, so chance lifts it by up to this factor.
_NEIGHBOURS, _CHANCE = 1.5, 1.4


def _gain(values: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    power = ndimage.gaussian_filter(values * values, _NEIGHBOURS, axes=(-2, -1), truncate=3) + 1e-30
    return np.clip(1 - _CHANCE * noise / power, 0, 1)


def denoised_images(images: np.ndarray) -> np.ndarray:
    """(image, row, column) `images` without their noise, which is white with a variance of 1."""
    waves = fft.dctn(images, axes=(-2, -1), norm="ortho")
    gain = _gain(waves, 1.0)
    smooth = fft.idctn(waves * gain, axes=(-2, -1), norm="ortho")
    return smooth * _gain(smooth, (gain * gain).mean(axis=(-2, -1), keepdims=True))


def denoised_response(maps: np.ndarray, is_image: bool) -> np.ndarray:
    """The same for the (function, row, column) coefficients of orthonormal functions of labels.

    Their singular values are shrunk first (Gavish and Donoho, doi:10.1109/TIT.2017.2653801).
    """
    matrix = maps.reshape(len(maps), -1)
    short, long = sorted(matrix.shape)
    powers, mixtures = linalg.eigh(matrix @ matrix.T.astype(float))
    strong = powers > (np.sqrt(short) + np.sqrt(long)) ** 2
    strong[-1] = True
    powers, mixtures = powers[strong] + 1e-30, mixtures[:, strong].astype(maps.dtype)
    patterns = (mixtures.T @ matrix).reshape(-1, *maps.shape[1:])
    if is_image:
        patterns = denoised_images(patterns)
    else:
        kept = np.sqrt(((powers - short - long) ** 2 - 4 * short * long).clip(min=0)) / powers
        patterns *= kept[:, None, None]
    return np.tensordot(mixtures, patterns, 1)
