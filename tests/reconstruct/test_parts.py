import dataclasses

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st

from scatterscope.core.devices import seeded_weights
from scatterscope.reconstruct import scores, synthesis
from scatterscope.reconstruct.blend import Blend
from scatterscope.reconstruct.examples import Examples
from scatterscope.reconstruct.features import Sensor
from scatterscope.reconstruct.objects import as_bytes, duplicates, look_binary, resize, warp
from scatterscope.reconstruct.optics import _Autocorrelation, find_affine
from scatterscope.reconstruct.spectral import SpectrumModel
from scatterscope.reconstruct.trainer import Trainer
from scatterscope.reconstruct.unet import DESIGNS, UNet

seeds = st.integers(0, 2**31)


def uniform(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@given(seeds, st.integers(8, 20), st.integers(8, 20))
def test_scores_match_their_definitions(seed, height, width):
    pair = uniform(seed, 2, 1, height, width)
    x, y = pair[:, 0].double().numpy()
    assert scores.pcc(*pair) == pytest.approx(np.corrcoef(x.ravel(), y.ravel())[0, 1], abs=1e-5)
    both, either = ((x > 0.5) & (y > 0.5)).sum(), ((x > 0.5) | (y > 0.5)).sum()
    assert scores.jaccard(*pair) == pytest.approx(both / either)
    a, b = (np.lib.stride_tricks.sliding_window_view(v, (7, 7)).reshape(-1, 49) for v in (x, y))
    expected = [
        (2 * p.mean() * q.mean() + 1e-4)
        * (2 * np.cov(p, q)[0, 1] + 9e-4)
        / ((p.mean() ** 2 + q.mean() ** 2 + 1e-4) * (np.cov(p, q).trace() + 9e-4))
        for p, q in zip(a, b, strict=True)
    ]
    assert scores.ssim(*pair) == pytest.approx(np.mean(expected), abs=1e-4)


def test_calibration_repairs_an_overconfident_member_and_ignores_a_useless_one():
    chance = uniform(0, 200, 16, 16)
    objects = (uniform(1, 200, 16, 16) < chance).float()
    outputs = {"unet": (3 * chance.logit()).sigmoid(), "ridge": uniform(2, 200, 16, 16)}
    assert scores.calibration_error(scores.reliability(outputs["unet"], objects)) > 0.1
    blend = Blend()
    blend.fit(outputs, objects)
    pixels, confidence = blend(outputs)
    assert blend.members == {"unet": 1} and (pixels - chance).abs().mean() < 0.01
    # Uniform probabilities have the variance 1/12, and their pixels 1/4.
    assert confidence.mean() == pytest.approx(3**-0.5, abs=0.01)


@given(seeds, st.integers(16, 90), st.integers(16, 90), st.floats(0.01, 100), st.floats(-500, 500))
def test_features_ignore_gain_and_offset_at_any_size(seed, height, width, gain, offset):
    frames = 1000 * uniform(seed, 2, height, width) ** 3
    sensor = Sensor.for_frames(frames, "bin")
    plain, scaled = sensor(frames, True), sensor(gain * frames + offset, True)
    for name, values in plain.items():
        assert torch.allclose(values, scaled[name], atol=0.01)


def test_the_window_widens_for_coarse_speckle(optics):
    blobs, far_field = optics
    objects = blobs(4, 0)
    fine, coarse = (
        torch.tensor(far_field(objects, range(4), 384, s) * 1.0).float() for s in (18, 4)
    )
    assert Sensor.for_frames(fine, "bin").window == 48
    assert Sensor.for_frames(coarse, "bin").window > 150


@pytest.mark.parametrize("scale", [5, 11])
def test_the_optics_find_the_geometry_of_plain_and_folded_speckle(optics, scale, device):
    blobs, far_field = optics
    objects = blobs(32, 0)
    frames = torch.tensor(far_field(objects, range(32), 128, scale) * 1.0).float().mT
    sensor = Sensor((128, 128), 48, 128)
    examples = Examples(sensor(frames, True), torch.tensor(objects), torch.arange(32), True)
    start = find_affine(sensor, examples.grey(), examples.features["spectra"])
    model = SpectrumModel(sensor, (10, 10), start, binary=True).to(device)
    synthesis.fit_optics(model, examples, 30, Trainer(torch.device(device)))
    # One cycle per pixel is a lag of 128 screen pixels, and the camera is transposed.
    expected = 128 / (10 * scale) * torch.tensor([[0.0, 1.0], [1.0, 0.0]])
    assert torch.allclose(model.optics.affine.abs().cpu(), expected, atol=0.1 * expected.max())
    assert synthesis.explained_variance(model, examples) > 0.7


def test_the_written_out_gradient_of_the_autocorrelation_is_the_true_one(device):
    images, scale = (uniform(0, *shape).double().to(device) for shape in ((2, 3, 4), (6, 5)))
    # A real blur is the same at k and −k.
    scale = scale + scale.flip(0).roll(1, 0)
    inputs = images.requires_grad_(), scale.requires_grad_()
    assert torch.autograd.gradcheck(lambda *parts: _Autocorrelation.apply(*parts, (6, 8)), inputs)


@given(seeds)
def test_warping_changes_the_shape_and_keeps_the_centre(seed):
    objects = torch.zeros(4, 24, 30)
    objects[:, 8:14, 9:20] = 1
    warped = warp(objects, torch.Generator().manual_seed(seed))
    assert (warped - objects).abs().amax((1, 2)).min() > 0.05
    for image in warped.numpy():
        assert scipy.ndimage.center_of_mass(image) == pytest.approx((10.5, 14), abs=0.25)


def test_copies_are_found_after_resampling_or_thresholding():
    smooth = resize(uniform(0, 20, 6, 6), (28, 28))
    for copies in (resize(smooth[:5], (84, 84)), (smooth[:5] > 0.5).float()):
        assert duplicates(as_bytes(smooth), as_bytes(copies)).tolist() == [True] * 5 + [False] * 15
    assert not look_binary(smooth) and look_binary((40 * (smooth - 0.5)).sigmoid())


@pytest.mark.parametrize("bottleneck", [True, False])
@pytest.mark.parametrize("arch", DESIGNS)
def test_blocked_skips_equal_a_plain_encoder_decoder_with_the_same_weights(arch, bottleneck):
    design = dataclasses.replace(DESIGNS[arch], bottleneck=bottleneck)
    with seeded_weights(0):
        whole = UNet(128, (28, 20), design).eval()
        plain = UNet(128, (28, 20), dataclasses.replace(design, skips=False)).eval()
    plain.adopt(whole)
    small = uniform(0, 1, 128, 128)
    with torch.no_grad():
        assert whole.encode(small)[0].shape == (1, 16 * whole.up[0].convolve.in_channels)
        assert torch.allclose(whole.logits(small, "skips"), plain.logits(small), atol=1e-6)
        assert not torch.allclose(whole.logits(small), plain.logits(small), atol=1e-3)
        assert torch.equal(plain.logits(small, "latent"), plain.logits(1 - small, "latent"))
