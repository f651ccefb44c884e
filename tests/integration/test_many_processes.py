"""Workers, ranks, and the files of many machines."""

import time
from importlib.metadata import version

import pytest

from support import made_up
from support.commands import assert_one_message, complete_events, load_json
from support.shared import shared

LOADING = """
    import subprocess, sys, time, torch
    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 6
        def __getitem__(self, at):
            time.sleep(0.05)
            return torch.ones(4).neg()
    if __name__ == "__main__":
        model = torch.nn.Linear(4, 4)
        for method in ("fork", "spawn", "forkserver"):
            for x in torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context=method):
                model(x)
        subprocess.run([sys.executable, "-c", "import torch; torch.ones(1).cos()"])
"""

DDP = """
    import datetime, sys, time, torch, torch.distributed as dist
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters())
    for at in range(12):
        loss = model(torch.ones(4)).sum()
        if dist.get_rank() == 1:
            with torch.profiler.record_function("dawdling"):
                time.sleep(60 if sys.argv[1:] == ["hang"] and at == 6 else 0.05)
        elif at == 6:
            print("waiting", flush=True)
        loss.backward()
        optimizer.step()
"""
TORCHRUN = (
    "torchrun",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
)
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def test_workers_of_every_start_method_have_named_lanes(shell):
    run = shell.profile(LOADING)
    assert (run.calls()["aten::neg"], run.calls()["aten::cos"], run.summary["steps"]["count"]) == (18, 1, 18)
    names = {
        e["pid"]: e["args"]["name"]
        for e in load_json(run.trace)["traceEvents"]
        if e["name"] == "process_name"
    }
    working = {event["pid"] for event in run.events if event["name"] == "aten::neg"}
    assert len(working) == 3 and all("DataLoader worker 0" in names[pid] for pid in working)
    assert all(row["peak_rss_bytes"] for row in run.summary["processes"])
    # On one clock, a sample is made while the main process waits for it.
    first_sample = min(event["ts"] for event in run.events if event["name"] == "aten::neg")
    waits = [event for event in run.events if event["name"].startswith("enumerate(DataLoader)")]
    assert any(wait["ts"] < first_sample < wait["ts"] + wait["dur"] for wait in waits)
    assert "waiting for data" in run.stderr and run.summary["ranks"][0]["data_ns"] > 18 * 0.04e9


def test_torchrun_names_the_straggler(shell):
    shell.write("ddp.py", DDP)
    done = shell.run("pprof-run", "--steps=2:10", "--exit-after", *TORCHRUN, "ddp.py", env=LOOPBACK)
    assert done.returncode == 0, done.stderr
    first, second = shell.summarize("trace.json")["ranks"]
    assert [(row["rank"], row["steps"], row["straggler"]) for row in (first, second)] == [
        (0, 8, False),
        (1, 8, True),
    ]
    assert first["collective_per_step_ns"] > 0.03e9 > second["collective_per_step_ns"]
    assert "Rank 1 reaches the collectives last" in done.stderr
    flows = [event for event in load_json(shell.folder / "trace.json")["traceEvents"] if event["ph"] == "s"]
    assert len({flow["id"] for flow in flows}) == len(flows) and len({flow["pid"] for flow in flows}) == 2


def test_a_rank_that_hangs_is_named(shell):
    shell.write("ddp.py", DDP)
    job = shell.start("pprof-run", *TORCHRUN, "ddp.py", "hang", env=LOOPBACK)
    assert job.stdout.readline() == "waiting\n"
    time.sleep(1)
    job.terminate()
    job.communicate()
    notices = "".join(shell.summarize("trace.json")["notices"])
    assert "Rank 1 got stuck" in notices and "It was in dawdling" in notices


def test_a_rank_that_outlives_its_launcher_is_waited_for(shell):
    source = """
        import os, time, torch, torch.distributed as dist
        rank = int(os.fork() == 0)
        dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
        dist.barrier()
        time.sleep(1.5 * rank)
        torch.ones(1).cos()
    """
    run = shell.profile(source, env=LOOPBACK)
    assert run.calls()["aten::cos"] == 2
    assert sorted(row["rank"] for row in run.summary["processes"]) == [0, 1]


def test_the_programs_own_profile_and_ours_are_both_whole(sim_shell):
    source = """
        import json, sim, torch
        from torch.profiler import ProfilerActivity, profile
        sim.init()
        x = torch.ones(2, device="sim")
        x.neg()
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]) as own:
            x.neg(), x.neg(), sim.synchronize()
        x.neg()
        own.export_chrome_trace("own.json")
    """
    for collector in ("native", "kineto"):
        run = sim_shell.profile(source, f"--collector={collector}")
        own = [event["name"] for event in complete_events(sim_shell.folder / "own.json")]
        assert (own.count("aten::neg"), own.count("sim_neg_kernel")) == (4, 2)  # each op calls its out= form
        if version("torch").startswith("2.11."):  # its events do not say what kind they are
            assert run.calls("kernels")["sim_neg_kernel"] == 2 and "own profiler" in run.notices
            continue
        assert (run.calls()["aten::neg"], run.calls("kernels")["sim_neg_kernel"]) == (8, 4)
        assert (
            run.rows("ops")["aten::neg"]["device_total_ns"]
            == run.rows("kernels")["sim_neg_kernel"]["total_ns"]
        )


def rank_files(folder, count):
    folder.mkdir()
    for rank in range(count):
        events = []
        for step in range(6):
            start = 10_000 * step
            arrives = start + (8000 if rank == 2 else 1000)
            events += [
                made_up.scope(f"ProfilerStep#{step}", start, start + 9999),
                made_up.op("aten::mm", start + 1, arrives),
                made_up.scope("gloo:all_reduce", arrives, start + 9000, tid=7),
            ]
        made_up.save(folder / f"rank{rank}.json", events, distributedInfo={"rank": rank})
    (folder / "config.json").write_text("{}")
    return folder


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


def test_a_dask_cluster_gives_the_same(shell):
    distributed = pytest.importorskip("distributed")
    folder = rank_files(shell.folder / "ranks", 3)
    with distributed.LocalCluster(
        n_workers=1, host="127.0.0.1", dashboard_address=None, protocol="tcp"
    ) as cluster:
        assert shell.summarize(folder, "--scheduler", cluster.scheduler_address) == shell.summarize(folder)
    assert_one_message(shell.run_warm("pprof-summary", folder, "--scheduler=nonsense://x"), 1, "Dask cluster")


TRAINERS = """
    import sys, torch
    data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 24
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=8))
    import os, lightning
    os.environ["RANK"] = "0"
    if os.fork() == 0:
        arguments = TrainingArguments(
            "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, num_train_epochs=1
        )
        Trainer(model, arguments, train_dataset=data).train()
        sys.exit()
    assert os.wait()[1] == 0
    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model
        def training_step(self, batch):
            return self.model(**batch).loss
        validation_step = training_step
        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())
    loader = torch.utils.data.DataLoader(data, batch_size=3)
    profiler = lightning.pytorch.profilers.PyTorchProfiler(dirpath="own", schedule=None)
    lightning.Trainer(max_epochs=1, logger=False, profiler=profiler).fit(Lit(), loader, loader)
"""


@pytest.mark.slow
def test_hugging_face_and_lightning_trainers(shell):
    run = shell.profile(TRAINERS, env={"HF_HUB_OFFLINE": "1"})
    assert sorted(row["steps"] for row in run.summary["ranks"]) == [6, 8]
    assert run.calls("scopes")["Optimizer.step#AdamW.step"] == 14
    own = [event["name"] for path in (shell.folder / "own").glob("*.json") for event in complete_events(path)]
    assert own.count("Optimizer.step#AdamW.step") == 8
