"""Imports point one way, as docs/how-it-works.md lays out."""

import ast
import sys

import pytest

from support.commands import ROOT

MAY_IMPORT = {
    "model": set(),
    "collectors": {"model"},
    "readers": {"model", "collectors.agent"},
    "analysis": {"model"},
    "folding": {"model", "readers", "analysis", "collectors.agent"},
    "exporters": {"model", "analysis"},
    "cli": {"model", "collectors", "readers", "analysis", "folding", "exporters"},
}


def imports_in(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_below_it(folder):
    allowed = tuple(f"pprof_run.{name}" for name in {folder, *MAY_IMPORT[folder]})
    ours = {name for name in imports_in(folder) if name.startswith("pprof_run")}
    assert ours and {name for name in ours if not name.startswith(allowed)} == set()


def test_the_agent_imports_only_the_standard_library_and_torch():
    assert {name.partition(".")[0] for name in imports_in("collectors/agent")} - sys.stdlib_module_names == {
        "torch"
    }
