import pytest

from support.commands import complete_events
from support.shared import load_in_perfetto, shared


@pytest.mark.slow
def test_fine_tuning_gpt2(shell):
    import huggingface_hub

    source = shared("workloads/finetune_gpt2.py").read_text()
    try:
        huggingface_hub.snapshot_download(
            "distilbert/distilgpt2",
            allow_patterns=["model.safetensors", "*.txt", "*config.json", "vocab.json", "tokenizer.json"],
        )
    except OSError:
        pytest.skip("distilgpt2 cannot be downloaded")
    shell.environment["HF_HUB_OFFLINE"] = "1"
    run = shell.profile(source, arguments=["3"])
    assert run.stdout == shell.run("python", "program.py", "3").stdout
    assert run.summary["steps"]["count"] == 3
    assert run.calls()["aten::addmm"] >= 3 * 6 * 4  # steps, layers, and linear maps in a layer
    assert shell.summarize("trace.json") == run.summary
    assert load_in_perfetto(run.trace)["slices"] == len(complete_events(run.trace))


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
    run = shell.profile(TRAINERS, env={"HF_HUB_OFFLINE": "1"}, fresh=True)
    assert sorted(row["steps"] for row in run.summary["ranks"]) == [6, 8]
    assert run.calls("scopes")["Optimizer.step#AdamW.step"] == 14
    own = [event["name"] for path in (shell.folder / "own").glob("*.json") for event in complete_events(path)]
    assert own.count("Optimizer.step#AdamW.step") == 8
