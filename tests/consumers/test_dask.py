import pytest

from support.commands import assert_one_message
from support.made_up import rank_files


def test_a_dask_cluster_gives_the_same(shell):
    distributed = pytest.importorskip("distributed")
    folder = rank_files(shell.folder / "ranks", 3)
    with distributed.LocalCluster(
        n_workers=1, host="127.0.0.1", dashboard_address=None, protocol="tcp"
    ) as cluster:
        assert shell.summarize(folder, "--scheduler", cluster.scheduler_address) == shell.summarize(folder)
    assert_one_message(shell.run_warm("pprof-summary", folder, "--scheduler=nonsense://x"), 1, "Dask cluster")
