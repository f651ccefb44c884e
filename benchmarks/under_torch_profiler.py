"""Runs a script as torch.profiler's documentation would: record, write the trace, print the table."""

import runpy
import sys

import torch

sys.argv.pop(0)
with torch.profiler.profile() as profiler:
    runpy.run_path(sys.argv[0], run_name="__main__")
profiler.export_chrome_trace("torch.json")
print(profiler.key_averages().table(sort_by="self_cpu_time_total", row_limit=10))
