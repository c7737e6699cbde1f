import importlib
import json
import subprocess
import sys

import psutil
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


def test_training_finds_the_known_map_and_leaves_the_global_generator_alone(device):
    model, before = network(), torch.get_rng_state()
    history = fit(model, Doubling(), Schedule(steps=200, learning_rate=0.1), device=device)
    assert torch.allclose(model[0].weight[:, :, 1, 1].cpu(), 2 * torch.eye(2), atol=0.01)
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


def test_a_constant_schedule_that_keeps_the_last_weights_is_plain_adam():
    class Worsening(Doubling):
        def validate(self, model, device):
            return {"validation_loss": model[0].weight[0, 0, 1, 1].item()}

    ours, plain = network(), network()
    schedule = Schedule(steps=30, learning_rate=0.02, constant=True, keep_last=True)
    fit(ours, Worsening(), schedule, device="cpu")
    adam = torch.optim.Adam(plain.parameters(), 0.02)
    for number in range(30):
        step = Step(number, 0, 0, torch.device("cpu"))
        step.rng.integers(2**63)  # The loop draws its dropout's seed first.
        adam.zero_grad()
        Doubling().loss(plain, step).backward()
        adam.step()
    assert torch.allclose(ours[0].weight, plain[0].weight, atol=1e-5)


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


@given(st.integers(1, 40), st.integers(3, 9), st.integers(1, 3))
def test_processes_share_the_batches_of_one_and_see_each_example_once_an_epoch(
    examples, batch_size, processes
):
    def batch(number, rank=0, processes=1):
        return Step(number, 0, 3, torch.device("cpu"), rank, processes).indices(
            examples, batch_size
        )

    for number in range(3):
        shares = [batch(number, rank, processes) for rank in range(processes)]
        assert sorted(torch.cat(shares).tolist()) == sorted(batch(number).tolist())
    drawn = torch.cat([batch(number) for number in range(examples)])
    assert (drawn.reshape(-1, examples).sort().values == torch.arange(examples)).all()


TASKS = """
import psutil, torch
from scatterscope.core.errors import InputError

class Line:
    def __init__(self, failing=False):
        self.x, self.failing, self.seen = torch.linspace(-1, 1, 64)[:, None], failing, 0

    def loss(self, model, step):
        if self.failing and step.rank == 1:
            raise InputError("The second process fails.")
        x = self.x[step.indices(64, 16)]
        self.seen += len(x)
        return (model(x) - 3 * x.exp()).square().mean()

    def validate(self, model, device):
        family = psutil.Process().parent().children()
        peers = [p for p in family if "learn.processes" in str(p.cmdline())]
        sockets = [c for p in peers for c in p.net_connections()]
        addresses = [c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN]
        exposed = sum(ip not in ("127.0.0.1", "::1") for ip in addresses)
        return {"validation_loss": -self.seen, "listening": len(addresses), "exposed": exposed}
"""

# No file and no main guard, as in a notebook.
CELL = """
import copy, json, torch
from scatterscope.learn.loop import fit
from scatterscope.learn.schedule import Schedule
from line_task import Line

one = torch.nn.Linear(1, 1)
two, schedule = copy.deepcopy(one), Schedule(steps=20, learning_rate=0.1, validations=2)
alone = fit(one, Line(), schedule, device="cpu").best
shared = fit(two, Line(), schedule, device="cpu", devices=2).best
print(json.dumps([alone, shared, [[m.weight.item(), m.bias.item()] for m in (one, two)]]))
"""


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    (tmp_path / "line_task.py").write_text(TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_two_processes_halve_the_work_on_loopback_and_reach_the_weights_of_one(tasks):
    done = subprocess.run([sys.executable], input=CELL, cwd=tasks, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    alone, shared, (one, two) = json.loads(done.stdout)
    assert (alone["validation_loss"], shared["validation_loss"]) == (-320, -160)
    assert two == pytest.approx(one, abs=1e-5)
    assert shared["training_loss"] == pytest.approx(alone["training_loss"], rel=1e-4)
    assert shared["listening"] >= 2 and shared["exposed"] == 0


def test_the_error_of_one_process_ends_all_and_reaches_the_caller(tasks):
    task = importlib.import_module("line_task").Line(failing=True)
    with pytest.raises(InputError, match="second process fails"):
        fit(nn.Linear(1, 1), task, SCHEDULE, device="cpu", devices=2)
    children = psutil.Process().children()
    assert not [child for child in children if "learn.processes" in str(child.cmdline())]
