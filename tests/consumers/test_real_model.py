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
