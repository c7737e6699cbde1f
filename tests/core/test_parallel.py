import threading

import numpy as np
import pytest
import torch

import scatterscope
from scatterscope.core.parallel import AHEAD, parallel_map
from scatterscope.simulate.exact import Photons

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_items_are_drawn_lazily_by_the_caller_and_come_back_in_order():
    drawn = []

    def items():
        for number in range(200):
            drawn.append(threading.current_thread())
            yield number

    with parallel_map(CPU) as spread:
        results = spread(lambda n: (n, torch.get_num_threads(), torch.is_grad_enabled()), items())
        assert next(results) == (0, 1, False)
        assert len(drawn) == AHEAD + 1
        assert list(results) == [(n, 1, False) for n in range(1, 200)]
    assert set(drawn) == {threading.current_thread()}


def test_an_error_reaches_the_caller_and_leaves_the_thread_count_as_it_was():
    with pytest.raises(ZeroDivisionError), parallel_map(CPU) as spread:
        list(spread(lambda n: 1 / n, range(-50, 50)))
    assert torch.get_num_threads() == 3


def test_the_bound_does_not_depend_on_the_number_of_threads():
    model = Photons()
    frames, background = model.sample(900), Photons(peak=0).sample(700, seed=1)
    several = scatterscope.estimate_bound(frames, background=background)
    torch.set_num_threads(1)
    single = scatterscope.estimate_bound(frames, background=background)
    np.testing.assert_allclose(several.crb, single.crb, rtol=1e-3)
    np.testing.assert_allclose(several.crb, model.crb(), rtol=0.1)
