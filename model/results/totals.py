"""The tables that add up over the pieces of a run, as a trace or a checkpoint stores them."""

from typing import Any

# By name. A file may hold tables of a later release, so only a table's own declaration gives it a type.
Totals = dict[str, Any]
