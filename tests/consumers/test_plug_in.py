"""An exporter from another package."""

import pytest

from support.commands import assert_one_message


@pytest.fixture
def plug_ins(shell):
    """Installed by pip, as a user's would be."""
    shell.write(
        "package/pyproject.toml",
        """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "op-names"
        version = "1"
        [project.entry-points."pprof_run.exporters"]
        names = "op_names:Names"
        broken = "op_names:Broken"
        shapeless = "op_names:NOT_ONE"
        """,
    )
    shell.write(
        "package/op_names/__init__.py",
        """
        NOT_ONE = 5

        class Names:
            extension = ".names"

            def write(self, report, file):
                file.write(" ".join(sorted(row.name for row in report.summary.ops)).encode())

        class Broken(Names):
            def write(self, report, file):
                file.write(b"half")
                raise ValueError("no ink")
        """,
    )
    done = shell.run(
        "python", "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--target=site", "./package"
    )
    assert done.returncode == 0, done.stderr
    shell.environment["PYTHONPATH"] = str(shell.folder / "site")


def test_a_plug_in_serves_both_commands_and_its_faults_cost_nothing(shell, plug_ins):
    shell.profile("import torch; torch.empty(1)", "--export=names")
    assert (shell.folder / "trace.names").read_text() == "aten::empty"
    assert shell.run_warm("pprof-summary", "trace.json", "--export=names=-").stdout == "aten::empty"

    done = shell.run_warm("pprof-summary", "trace.json", "--export=broken", "--export=csv")
    assert done.returncode == 1
    assert "the broken exporter failed (ValueError: no ink)" in done.stderr
    assert (shell.folder / "trace.names").read_text() == "aten::empty"
    assert (shell.folder / "trace.csv").exists()

    assert_one_message(shell.run_warm("pprof-summary", "trace.json", "--export=shapeless"), 2, "`extension`")
    assert_one_message(shell.run_warm("pprof-summary", "trace.json", "--export=nope"), 2, "csv", "names")
