"""Tasks on Dask: in local processes, or on the workers of a scheduler."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import distributed

from scatterscope.core.errors import InputError
from scatterscope.core.progress import track
from scatterscope.study.store import Record, Store, Task, code_version

LOOPBACK = "127.0.0.1"

_LOCAL = {
    # Dask's default hands freed memory back at once, so each training step pays for it again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**30,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.worker.profile.enabled": False,
    # A laptop that sleeps has not lost its workers.
    "distributed.scheduler.worker-ttl": None,
}


@contextmanager
def local_cluster(workers: int) -> Iterator[distributed.LocalCluster]:
    """Single-threaded worker processes. Every port, the status pages' too, is on loopback."""
    environment = dict(os.environ)
    try:
        with (
            dask.config.set(_LOCAL),
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0", "dashboard": False},
                worker_dashboard_address=f"{LOOPBACK}:0",
                memory_limit=0,
                preload=["scatterscope.study.preload"],
                silence_logs=logging.CRITICAL,
            ) as cluster,
        ):
            yield cluster
    finally:
        # Dask sets its workers' variables in this process too.
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


class Pool(ExitStack):
    """Runs tasks that are not yet in `store`. It connects only once there is such a task.

    Workers send their `records` back. A network file system may hide a new folder for a minute
    from a machine that has looked for it in vain, as this one has.
    """

    def __init__(self, store: Store, scheduler: str | None, workers: int) -> None:
        super().__init__()
        self.store, self.scheduler, self.workers = store, scheduler, workers
        self.computed: set[str] = set()
        self.records: dict[str, Record] = {}
        self._client: distributed.Client | None = None

    def _connect(self) -> distributed.Client:
        if self._client is None:
            address = self.scheduler or self.enter_context(local_cluster(self.workers))
            try:
                client = distributed.Client(address, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"{address}: no Dask scheduler answers there. Give the address that `dask "
                    "scheduler` printed, or drop --scheduler to work on this machine."
                ) from error
            self._client = self.enter_context(client)
        return self._client

    def run(self, tasks: Sequence[Task]) -> None:
        """Finish `tasks`. Results live in the store, so a lost worker costs only one task."""
        futures: dict[str, Any] = {}
        submitted: dict[str, Task] = {}

        def submit(task: Task) -> Any:
            if task.key not in futures:
                futures[task.key] = None
                if record := self.records.get(task.key) or self.store.record(task):
                    self.records[task.key] = record
                else:
                    after = [submit(need) for need in task.needs.values()]
                    futures[task.key] = self._connect().submit(
                        self.store.run, task, code_version(), *after, pure=False
                    )
                    submitted[futures[task.key].key] = task
            return futures[task.key]

        for task in tasks:
            submit(task)
        if not submitted:
            return
        pending = [future for future in futures.values() if future is not None]
        finished = distributed.as_completed(pending, loop=self._connect().loop)
        for future in track(finished, f"Running {len(pending):,} tasks", len(pending)):
            task = submitted[future.key]
            try:
                self.records[task.key] = future.result()
            except distributed.KilledWorker as error:
                raise InputError(
                    f"The task {task.key} ended each worker that ran it, most likely for want of "
                    "memory. Use fewer --workers or fewer frames. Finished tasks are kept."
                ) from error
            except distributed.client.FutureCancelledError as error:
                raise InputError(
                    "The scheduler was lost. Run the same command to resume."
                ) from error
            self.computed.add(task.key)
