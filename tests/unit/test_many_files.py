"""The files of many ranks, reduced one at a time."""

from support import made_up
from support.made_up import rank_files
from support.shared import shared


def test_files_reduced_apart_give_what_they_give_together(shell):
    folder = rank_files(shell.folder / "ranks", 5)
    summary = shell.summarize(folder, "--jobs=2")
    assert summary == shell.summarize(folder, "--jobs=1") == made_up.summary_of(folder)
    assert [row["rank"] for row in summary["ranks"] if row["straggler"]] == [2]
    assert summary["ranks"][0]["collective_per_step_ns"] == 8_000_000
    assert shell.run_warm("pprof-summary", folder, "--export=chrome=merged.json").returncode == 0
    assert shell.summarize("merged.json")["ops"] == summary["ops"]


def test_real_ranks_reduced_apart_give_what_they_give_together(shell):
    files = [shared(f"traces/v100_dlrm_rank{rank}.json.gz") for rank in range(2)]
    apart, together = shell.summarize(*files), made_up.summary_of(*files)
    for key in (
        "ops",
        "scopes",
        "kernels",
        "devices",
        "steps",
        "ranks",
        "breakdown",
        "copies",
        "critical_path",
    ):
        assert apart[key] == together[key], key
