"""Runs a script as torch.profiler's documentation would: record, write the trace, print the table.

Usage: python under_torch_profiler.py table|trace_only SCRIPT [ARGS]...
"""

import runpy
import sys

import torch

mode, sys.argv = sys.argv[1], sys.argv[2:]
settings = torch._C._profiler._ExperimentalConfig
# Before torch 2.13, leaving out the table is as fast as it goes.
fastest = {"trace_only": True} if mode == "trace_only" and hasattr(settings, "trace_only") else {}
with torch.profiler.profile(experimental_config=settings(**fastest)) as profiler:
    runpy.run_path(sys.argv[0], run_name="__main__")
profiler.export_chrome_trace("torch.json")
if mode == "table":
    print(profiler.key_averages().table(sort_by="self_cpu_time_total", row_limit=10))
