"""One function in several processes of this machine, joined in a PyTorch process group.

They are fresh interpreters that run this module, and never import the caller's script. So it may be
a notebook, a script without a main guard, or a Dask worker. They meet through a file, as PyTorch's
TCP store listens on every network interface, and then talk over loopback.
"""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import distributed

from scatterscope.core.errors import InputError

_WORK = "work.pt"


def _environment(rank: int, count: int) -> dict[str, str]:
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    if loopback is None or not distributed.is_available():
        raise InputError("Training on several devices needs Linux or macOS. Drop --devices.")
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "LOCAL_RANK": str(rank),
        "NODE_RANK": "0",
    }


def _failure(folder: Path, code: int) -> BaseException:
    """The first error. The later ones only say that a peer has gone."""
    errors = sorted(folder.glob("*.error"))
    # A process that a signal ended leaves none.
    if errors and code > 0:
        return pickle.loads(errors[0].read_bytes())
    return InputError(
        f"A training process ended with the code {code}, most likely for want of memory. Use fewer "
        "--devices, and the same command resumes."
    )


def run_together(work: Callable[[], object], count: int, backend: str) -> None:
    """Call `work` in `count` processes. If one fails, all end, and its error is raised here."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        try:
            torch.save(work, folder / _WORK)
        except (pickle.PicklingError, AttributeError) as error:
            raise InputError(f"This training cannot be sent to other processes: {error}") from error
        # -P keeps the user's files in the working folder from hiding modules of the same name.
        command = [sys.executable, "-P", "-m", __name__, scratch, str(count), backend]
        processes = []
        for rank in range(count):
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=_environment(rank, count),
                start_new_session=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while (codes := [process.poll() for process in processes]) != [0] * count:
            if any(codes):
                raise _failure(folder, min(filter(None, codes)))
            time.sleep(0.05)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _main(folder: Path, count: int, backend: str) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    rank = int(os.environ["LOCAL_RANK"])
    try:
        # The parent has just written this, in a folder that only its user can open. Mapped, the
        # training frames are in memory once for all processes.
        work = torch.load(folder / _WORK, mmap=True, weights_only=False)
        store = distributed.FileStore(str(folder / "store"), count)
        distributed.init_process_group(backend, store=store, rank=rank, world_size=count)
        work()
        distributed.destroy_process_group()
    except Exception as error:
        error.add_note(f"In training process {rank}:\n{traceback.format_exc()}")
        written = folder / f"{time.time_ns()}-{rank}"
        written.write_bytes(pickle.dumps(error))
        written.rename(f"{written}.error")
        os._exit(1)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
