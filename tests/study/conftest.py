import pytest

from scatterscope import run_study
from scatterscope.study.cluster import local_cluster


@pytest.fixture(scope="package")
def cluster():
    with local_cluster(2) as running:
        yield running


@pytest.fixture(scope="package")
def study(cluster):
    """`run_study` on a real scheduler, with two worker processes on loopback."""
    return lambda *arguments, **options: run_study(
        *arguments, scheduler=cluster.scheduler_address, **options
    )
