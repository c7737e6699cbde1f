"""How soon the default reaches the U-net's best score through an unseen diffuser.

    python benchmarks/reconstruct_speed.py FOLDER measured|paper unet:400 spectrum:20 ...

Times are CPU seconds, so set OMP_NUM_THREADS=1. "training" runs from the moment that the frames
have been read to the last optimiser step. The spectrum model stops before it would go on with its
held-out rows. "whole" adds the reading, and the scoring and calibration on held-out frames.
"""

import sys
import time
from pathlib import Path
from unittest import mock

from common import print_table
from reconstruct_data import dataset

import scatterscope as ss
from scatterscope.reconstruct import training
from scatterscope.reconstruct.pairs import read_pairs
from scatterscope.reconstruct.settings import Settings


def race(given, extra, name):
    arch, steps = name.split(":")
    times, examples = [], training.Examples

    def note(*_):
        times.append(time.process_time())

    pairs = read_pairs(given["manifest"], given.get("objects"), given.get("table"))
    start = time.process_time()
    with mock.patch.object(training, "Examples", lambda *parts: note() or examples(*parts)):
        model = training.train(
            pairs,
            Settings(arch=arch, steps=int(steps), refit=arch == "unet"),
            extra_objects=extra if arch == "spectrum" else None,
            on_validation=note,
        ).model
    row = {"model": name, "training": times[-1] - times[0], "whole": time.process_time() - start}
    return row | {"pcc": ss.evaluate_reconstructor(model, **given).pcc}


if __name__ == "__main__":
    data = dataset(sys.argv[2], Path(sys.argv[1]))
    print_table([race(*data, name) for name in sys.argv[3:]])
