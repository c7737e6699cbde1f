import pytest
import torch

import scatterscope as ss
from scatterscope.reconstruct import trainer


@pytest.mark.parametrize("arch", ["unet-paper", "unet"])
def test_the_last_training_of_a_unet_is_the_papers_or_goes_on(bench, monkeypatch, arch):
    fits, fit = [], trainer.fit

    def watched(model, task, schedule, **options):
        fits.append((model.first.weight.detach().clone(), len(task.examples), schedule))
        return fit(model, task, schedule, **options)

    monkeypatch.setattr(trainer, "fit", watched)
    ss.train_reconstructor(**bench, arch=arch, epochs=1, bin=3, device="cpu")
    (initial, fewer, _), (start, pairs, schedule) = fits
    assert fewer < pairs == 80 and schedule.keep_last
    as_paper = [
        torch.equal(initial, start),
        schedule.steps == 80 / 16,
        schedule.weight_decay == 0,
        schedule.rate(0) == schedule.rate(0.9),
    ]
    assert as_paper == [arch == "unet-paper"] * 4
