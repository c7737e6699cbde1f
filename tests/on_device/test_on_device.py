"""Each run_*.py has a `run(device)`, whose numbers must not depend on the device."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
each_run = pytest.mark.parametrize("path", sorted(HERE.glob("run_*.py")), ids=lambda p: p.stem)


@each_run
@pytest.mark.skipif(torch.__version__ < "2.10", reason="the stand-in needs PyTorch 2.10")
def test_no_tensor_is_on_the_wrong_device(path):
    command = [sys.executable, HERE / "stand_in.py", path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@each_run
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_gives_the_results_of_the_cpu(path):
    run = runpy.run_path(str(path))["run"]
    assert run("cuda") == pytest.approx(run("cpu"), rel=0.02)
