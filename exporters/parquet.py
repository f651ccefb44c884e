"""Every event of the timeline as a row of a Parquet file."""

from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from pprof_run.analysis.tables.events import event_columns
from pprof_run.exporters.report import Report
from pprof_run.model.columns import NONE, Coded, intern

extension = ".parquet"

_OPTIONAL = ("parent", "step", "rank", "device")


def write(report: Report, file: BinaryIO) -> None:
    def column(name: str, values: Any) -> Any:
        if not isinstance(values, Coded):
            return pyarrow.array(values, mask=values == NONE if name in _OPTIONAL else None)
        texts, code = intern(values.texts)
        return pyarrow.DictionaryArray.from_arrays(code[values.codes], pyarrow.array(texts, pyarrow.string()))

    table = pyarrow.table(
        {name: column(name, values) for name, values in event_columns(report.study.timeline).items()},
        metadata={"notices": "\n".join(report.summary.notices)},
    )
    # Arrow would close a file of ours, and cannot write to a pipe.
    buffer = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, buffer, compression="zstd")
    file.write(buffer.getvalue())
