"""One result table as CSV. An empty cell is a figure that was not collected."""

import codecs
import csv
from typing import BinaryIO

from pprof_run.exporters.report import Report, columns_of
from pprof_run.model.text import printable

extension = ".csv"

_FORMULA_STARTS = ("=", "+", "-", "@")


def write(report: Report, file: BinaryIO) -> None:
    by = report.view.by or "op"
    writer = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")
    writer.writerow(columns_of(by))
    writer.writerows(map(_cell, vars(row).values()) for row in report.rows(by) or ())


def _cell(value: object) -> object:
    """A spreadsheet would run a name such as `=cmd` as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value, keep="\n\t")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
