"""Python runs this at start-up, because pprof-run puts its folder first on PYTHONPATH.

Any Python that the job starts gets here, however old, so the syntax is the plainest there is.
"""

import os
import sys

boot_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != boot_folder]
sys.path_importer_cache.pop(boot_folder, None)

if sys.version_info >= (3, 10):
    try:
        # By path and under a private name: the target's environment has nothing of ours.
        agent = type(sys)("_pprof_run_agent")
        agent.__path__ = [os.path.dirname(boot_folder)]
        vars(agent).update(reports=None, paused=False)  # for api.py
        sys.modules[agent.__name__] = agent
        __import__("_pprof_run_agent.import_hook", fromlist=["install"]).install()
    except Exception:
        pass  # pprof-run reports a process that never said hello

# Runs the sitecustomize that this one shadows. Where there is none, `site` expects the ImportError.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
