import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from scatterscope.core.devices import seeded_weights
from scatterscope.core.errors import InputError
from scatterscope.learn.checkpoints import resumable
from scatterscope.learn.loop import fit
from scatterscope.learn.schedule import Schedule, Step

SCHEDULE = Schedule(steps=60, learning_rate=0.02, validations=6)


class Doubling:
    """Learn y = 2x from batches made on the fly."""

    def loss(self, model, step):
        x = torch.randn(8, 2, 4, 4, generator=step.generator, device=step.device)
        return (model(x) - 2 * x).square().mean()

    def validate(self, model, device):
        x = torch.linspace(-1, 1, 32, device=device).reshape(1, 2, 4, 4)
        return {"validation_loss": (model(x) - 2 * x).square().mean()}


def network(dropout=0.0):
    with seeded_weights(0):
        layers = nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.Dropout(dropout))
    return layers.to(memory_format=torch.channels_last)


def test_training_finds_the_known_map_and_leaves_the_global_generator_alone():
    model, before = network(), torch.get_rng_state()
    history = fit(model, Doubling(), Schedule(steps=200, learning_rate=0.1), device="cpu")
    assert torch.allclose(model[0].weight[:, :, 1, 1], 2 * torch.eye(2), atol=0.01)
    assert [record["step"] for record in history.records] == list(range(10, 201, 10))
    assert torch.equal(before, torch.get_rng_state())


def test_the_best_weights_are_kept_and_patience_ends_training():
    class Worsening(Doubling):
        def validate(self, model, device):
            return {"validation_loss": model[0].weight[0, 0, 1, 1].item()}

    model = network()
    history = fit(model, Worsening(), Schedule(steps=100, learning_rate=0.02, patience=2))
    assert (history.steps, history.best["step"]) == (15, 5)
    assert model[0].weight[0, 0, 1, 1].item() == history.best["validation_loss"]


def kill_at_step_40(record):
    if record["step"] == 40:
        raise KeyboardInterrupt


def interrupted(out, data):
    with pytest.raises(KeyboardInterrupt), resumable(out, data) as checkpoints:
        model = network(0.2)
        fit(model, Doubling(), SCHEDULE, checkpoints=checkpoints, on_validation=kill_at_step_40)


def test_a_resumed_run_ends_exactly_where_an_unbroken_one_does(tmp_path):
    unbroken, resumed = network(0.2), network(0.2)
    fit(unbroken, Doubling(), SCHEDULE)
    interrupted(tmp_path / "model", "data")
    with resumable(tmp_path / "model", "data") as checkpoints:
        history = fit(resumed, Doubling(), SCHEDULE, checkpoints=checkpoints)
    assert (history.resumed_at_step, len(history.records)) == (30, 6)
    assert torch.equal(unbroken[0].weight, resumed[0].weight)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_of_other_data_is_not_resumed(tmp_path):
    interrupted(tmp_path / "model", torch.zeros(3))
    with resumable(tmp_path / "model", torch.ones(3)) as checkpoints:
        assert fit(network(0.2), Doubling(), SCHEDULE, checkpoints=checkpoints).resumed_at_step == 0


def test_a_callback_can_stop_training():
    history = fit(network(), Doubling(), SCHEDULE, on_validation=lambda r: r["step"] >= 20)
    assert history.steps == 20


def test_a_budget_in_minutes_ends_a_run_before_its_steps():
    assert fit(network(), Doubling(), Schedule(steps=10**9, minutes=0.001)).steps < 10**9


def test_a_loss_that_is_never_finite_is_an_error():
    class Broken(Doubling):
        def loss(self, model, step):
            return super().loss(model, step) * torch.nan

    with pytest.raises(InputError, match="no finite validation loss"):
        fit(network(), Broken(), SCHEDULE)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 3))
def test_processes_together_see_each_example_once_an_epoch(examples, batch_size, processes):
    cpu = torch.device("cpu")
    steps = [Step(n, 0, 3, cpu, r, processes) for n in range(examples) for r in range(processes)]
    drawn = torch.cat([step.indices(examples, batch_size) for step in steps])
    assert (drawn.reshape(-1, examples).sort().values == torch.arange(examples)).all()


TWO_PROCESSES = """
import torch
from scatterscope.learn.loop import fit
from scatterscope.learn.schedule import Schedule

class Mean:
    def loss(self, model, step):
        return (model.bias - 2 * step.rank).square().sum() + model.weight.square().sum()

    def validate(self, model, device):
        return {"validation_loss": 0}

if __name__ == "__main__":
    model = torch.nn.Linear(1, 1)
    schedule = Schedule(steps=100, learning_rate=0.2, validations=1)
    fit(model, Mean(), schedule, device="cpu", devices=2)
    print(model.bias.item())
"""


def test_two_processes_average_their_gradients(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(TWO_PROCESSES)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    # One process pulls towards 0 and the other towards 2.
    assert float(done.stdout.split()[-1]) == pytest.approx(1, abs=0.02)
