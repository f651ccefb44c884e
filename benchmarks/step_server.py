"""For each line of input, takes that many steps of small_ops.py and prints their median time.

With the argument `torch`, it does so under torch.profiler.
"""

import os
import statistics
import sys
import time

import torch
from small_ops import make_step

step = make_step()
if sys.argv[1:] == ["torch"]:
    torch.profiler.profile().start()
for line in sys.stdin:
    times = []
    for _ in range(int(line)):
        began = time.perf_counter_ns()
        step()
        times.append(time.perf_counter_ns() - began)
    print(statistics.median(times), flush=True)
os._exit(0)  # stopping torch.profiler is not what is measured here
