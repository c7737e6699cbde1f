"""Test the three claims of Li et al. on the models of reconstruct_accuracy.py.

python benchmarks/explain_claims.py FOLDER measured|paper|reduced MODEL...
"""

import sys
import time
from pathlib import Path

from common import print_table
from reconstruct_accuracy import trained
from reconstruct_data import dataset

import scatterscope as ss

folder, data = Path(sys.argv[1]), sys.argv[2]
for name in sys.argv[3:]:
    model = trained(folder, data, name)[0]
    out, start = folder / f"{model.stem}-explained", time.process_time()
    result = ss.explain_model(model, **dataset(data, folder)[0], out=out, overwrite=True)
    print(
        f"{name}: {time.process_time() - start:.0f} CPU seconds", result, *result.reading, sep="\n"
    )
    print_table(result.blocking)
