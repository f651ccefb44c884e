"""For each line of input, takes that many steps of a workload and prints their time.

Usage: python step_server.py WORKLOAD [torch [OPTION]...|LIBRARY]
With `torch [OPTION]...`, it does so under torch.profiler; with a library, under that library's callback.
"""

import ctypes
import importlib
import os
import sys
import time

import torch

step = importlib.import_module(sys.argv.pop(1)).make_step()
if sys.argv[1:2] == ["torch"]:
    torch.profiler.profile(**dict.fromkeys(sys.argv[2:], True)).start()
elif sys.argv[1:]:
    ctypes.CDLL(sys.argv[1]).start()
if not torch.cuda.is_initialized():  # on a device, autograd and the tracing have threads of their own
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        step()
    print(time.perf_counter() - began, flush=True)
os._exit(0)  # stopping torch.profiler is not what is measured here
