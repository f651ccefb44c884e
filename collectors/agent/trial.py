"""Tries a new build of the recorder in a process of its own, since a mismatch with torch is a crash.

Usage: python trial.py LIBRARY FOLDER
"""

import os
import sys

if __name__ == "__main__":
    agent_folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(agent_folder)]
    agent = sys.modules["_pprof_run_agent"] = type(sys)("_pprof_run_agent")
    agent.__path__ = [agent_folder]

    import torch

    native = __import__("_pprof_run_agent.recorder.native", fromlist=["NativeRecorder"])
    library, folder = sys.argv[1:]
    native.NativeRecorder(library, native.Options(0, 0xFFFFFFFF, False, True, True)).record_into(folder)
    torch.ones(1).neg()
