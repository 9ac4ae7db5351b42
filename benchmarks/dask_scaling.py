"""How `somstream.dask.fit` scales: two workers against one, and a worker's memory at ten times the data.

Each worker is a process with one thread, pinned to a core of its own, since the search would otherwise
use them all. The data is generated partition by partition, so none of it is ever stored. Linux only.
"""

import os
import resource
import time
from contextlib import contextmanager

import click
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import somstream
import somstream.dask

PARTITION_ROWS = 100_000
CLUSTERS = 50


def archive(partitions, dim):
    centers = np.random.default_rng(0).normal(size=(CLUSTERS, dim)).astype(np.float32)

    def partition(block_id):
        rng = np.random.default_rng(block_id[0] + 1)
        return centers[rng.integers(CLUSTERS, size=PARTITION_ROWS)] + rng.random(
            (PARTITION_ROWS, dim), np.float32
        )

    return da.map_blocks(partition, chunks=((PARTITION_ROWS,) * partitions, (dim,)), meta=centers[:0])


def pin(core):
    for thread in os.listdir("/proc/self/task"):  # noqa: PTH208
        os.sched_setaffinity(int(thread), {core})


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@contextmanager
def cluster(workers, shape, dim):
    """A loopback cluster whose kernels are compiled."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, processes=True, **loopback) as local,
        Client(local) as client,
    ):
        for worker, core in zip(client.nthreads(), sorted(os.sched_getaffinity(0))[:workers], strict=True):
            client.run(pin, core, workers=[worker])
        timed_fit(client, shape, archive(2 * workers, dim), 1)
        yield client


def timed_fit(client, shape, data, passes):
    start = time.perf_counter()
    som = somstream.dask.fit(somstream.SOM(shape=shape), data, client=client, passes=passes)
    return time.perf_counter() - start, som.codebook().version


@click.command(help=__doc__)
@click.option("--partitions", default=200, help=f"Of {PARTITION_ROWS:,} rows each.")
@click.option("--side", default=32, help="The map has side x side units.")
@click.option("--dim", default=32)
@click.option("--passes", default=4)
def main(partitions, side, dim, passes):
    shape, data = (side, side), archive(partitions, dim)
    print(f"{len(data):,} rows of {dim} features, {data.nbytes / 1e9:.1f} GB; {side} x {side} units")
    with cluster(1, shape, dim) as client:
        timed_fit(client, shape, archive(max(partitions // 10, 1), dim), passes)
        (small_peak,) = client.run(peak_megabytes).values()
        alone, version = timed_fit(client, shape, data, passes)
        (peak,) = client.run(peak_megabytes).values()
    print(f"worker's peak memory: {small_peak:.0f} MiB on a tenth of the data, {peak:.0f} MiB on all")
    print(f"1 worker: {alone:.1f} s, version {version}")
    with cluster(2, shape, dim) as client:
        together, version = timed_fit(client, shape, data, passes)
    print(f"2 workers: {together:.1f} s, version {version}; {alone / together:.2f} times as fast")


if __name__ == "__main__":
    main()
