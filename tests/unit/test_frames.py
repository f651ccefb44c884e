import pytest

from pprof_run.collectors.agent.recorder import frame_layout
from pprof_run.model.frames import users_place


def test_this_interpreters_layout_is_known():
    assert frame_layout.frame_layout() != frame_layout.UNKNOWN


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (
            [
                "/e/lib/python3.12/site-packages/torch/_tensor.py:1",
                "/usr/lib/python3.12/json/a.py:2",
                "/w/torch/a.py:3",
            ],
            2,
        ),
        (["/e/site-packages/transformers/t.py:1", "<frozen runpy>:2", "/w/train.py:3", "/w/main.py:4"], 2),
        (["/e/site-packages/torch/a.py:1", "/e/site-packages/vllm/b.py:2", "/e/bin/vllm:3"], 1),
        (["/e/site-packages/torch/a.py:1", "/usr/lib/python3.12/threading.py:2"], None),
    ],
)
def test_the_users_frame_is_picked(stack, expected):
    assert users_place(stack) == (None if expected is None else stack[expected])
