"""How soon the default reaches the U-net's best score through an unseen diffuser.

    python benchmarks/reconstruct_speed.py FOLDER measured|paper unet:400 spectrum:20 ...

Times are CPU seconds, so set OMP_NUM_THREADS=1. "fitting" is all that changes a model's weights.
"whole" adds reading the frames, and scoring and calibrating on the held-out ones.
"""

import sys
import time
from pathlib import Path
from unittest import mock

from common import print_table
from reconstruct_data import dataset

import scatterscope as ss
from scatterscope.reconstruct import members


def race(given, extra, name):
    arch, steps = name.split(":")
    options = {"extra_objects": extra} if arch == "spectrum" else {}
    spent = []

    def clocked(owner, attribute):
        function = getattr(owner, attribute)

        def call(*arguments):
            start = time.process_time()
            result = function(*arguments)
            spent.append(time.process_time() - start)
            return result

        return mock.patch.object(owner, attribute, call)

    start = time.process_time()
    with clocked(members.Members, "_fit"), clocked(members, "find_affine"):
        model = ss.train_reconstructor(**given, arch=arch, steps=int(steps), **options).model
    row = {"model": name, "fitting": sum(spent), "whole": time.process_time() - start}
    return row | {"pcc": ss.evaluate_reconstructor(model, **given).pcc}


if __name__ == "__main__":
    data = dataset(sys.argv[2], Path(sys.argv[1]))
    print_table([race(*data, name) for name in sys.argv[3:]])
