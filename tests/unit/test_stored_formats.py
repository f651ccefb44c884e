"""What an earlier release wrote still opens, whole. `stored/` has a trace and a spool of each version."""

import json
import shutil

import pytest

from support import made_up
from support.commands import ROOT

STORED = ROOT / "tests" / "stored"


def assert_holds(found, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize("version", sorted(STORED.glob("version-*")), ids=lambda path: path.name)
def test_each_version_opens(version, tmp_path):
    shutil.unpack_archive(version / "spool.tar.xz", tmp_path, filter="data")
    expected = json.loads((version / "expected.json").read_bytes())
    assert_holds(made_up.summary_of(version / "trace.json"), expected)
    assert_holds(made_up.summary_of(tmp_path), expected)
