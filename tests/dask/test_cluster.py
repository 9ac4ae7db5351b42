"""On real worker processes, which listen on loopback only."""

import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import somstream
from somstream.dask import encode, fit, fit_groups
from tests.dask.archives import NAMES, error_of, regimes

X, Y = regimes(12_000)


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


def fitted_on(client, data=None):
    return fit(
        somstream.SOM(shape=(6, 6)), da.from_array(X, (1000, 4)) if data is None else data, client=client
    )


def test_the_map_is_as_good_as_in_process_and_the_same_for_any_number_of_workers(cluster):
    local = somstream.SOM(shape=(6, 6))
    local.learn(X)
    local.publish()
    som = fitted_on(cluster)
    assert error_of(som, X) < 1.03 * error_of(local, X)
    versions = {each.codebook().version for each in (som, fitted_on("synchronous"), fitted_on("threads"))}
    assert len(versions) == 1


def test_the_map_is_the_same_after_a_worker_is_killed(cluster, tmp_path):
    reads = tmp_path / "reads"

    def read(block, block_id):
        if block_id[0] == 5:
            with reads.open("a") as file:
                print(os.getpid(), file=file)
            if len(reads.read_text().split()) == 3:  # in the second batch step
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    som = fitted_on(cluster, da.from_array(X, (1000, 4)).map_blocks(read, meta=X[:0]))
    killed, *later = reads.read_text().split()[2:]
    assert later
    assert killed not in later
    assert som.codebook().version == fitted_on("synchronous").codebook().version


def test_groups_answers_and_errors_cross_between_processes(cluster):
    table = pd.DataFrame(X, columns=NAMES).assign(pump=np.arange(len(X)) % 3)
    data = dd.from_pandas(table, npartitions=7)
    local = somstream.SOM(shape=4)
    local.learn(table.loc[table.pump == 1, NAMES])
    som = fit_groups(somstream.SOM(shape=4), data, "pump", client=cluster)[1]
    assert som.codebook().version == local.publish()
    assert (encode(som, data[NAMES]).compute(scheduler=cluster).code == som.encode(X).code).all()
    with pytest.raises(somstream.BadRequest, match="feature 'flow', is inf"):
        fitted_on(cluster, data.assign(flow=np.inf))
