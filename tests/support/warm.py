"""Runs commands in forks of a server that has done their imports, which are most of a short run's cost.

pprof-run is still the parent of its program, which still gets the agent through `sitecustomize` and its own
`import torch`. What differs from a new process: `/proc/PID/{cmdline,environ}` are the server's, torch has
read its environment already, and what the server imported is never collected or torn down.
"""

import atexit
import builtins
import ctypes
import gc
import importlib
import importlib.machinery
import importlib.util
import json
import os
import pkgutil
import shutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

BIN = os.path.dirname(os.path.abspath(sys.executable))
COMMANDS = ("pprof_run.cli.run", "pprof_run.cli.summary", "pprof_run.cli.diff")
COMMANDS += ("pprof_run.exporters", "pprof_run.folding", "pprof_run.readers", "pprof_run.collectors.launcher")
TORCH = (*COMMANDS, "torch", "sympy")
COMPILER = (*TORCH, "torch._dynamo")  # which every optimizer imports
_READ_AT_START = ("LD_", "LC_", "LANG", "PYTHON", "MALLOC", "OMP_", "TORCH", "KINETO")
_LONGEST_REQUEST = 1 << 20
_MAIN = "from support import warm; exec(*warm.serve())"  # so that a program has only this frame under it


class Server:
    def __init__(self, modules):
        self._environment, self._busy = dict(os.environ), threading.Lock()
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, *modules],
                cwd=os.path.dirname(os.path.dirname(__file__)),
                stdin=theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        atexit.register(self._stop)

    def _stop(self):
        self._process.kill()
        self._process.communicate()
        self._line.close()

    def run(self, command, cwd, env, timeout):
        """As `subprocess.run`, or None if only a new process will do."""
        changed = {name for name, _ in env.items() ^ self._environment.items()} - {"PYTHONPATH"}
        if any(name.startswith(_READ_AT_START) for name in changed) or not self._busy.acquire(False):
            return None
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        try:
            with open(out, encoding="utf-8") as out, open(err, encoding="utf-8") as err:
                request = json.dumps([command, str(cwd), env]).encode()
                socket.send_fds(self._line, [request], [out_end, err_end])
                os.close(out_end), os.close(err_end)
                if not (pid := self._reply()):
                    return None
                with ThreadPoolExecutor() as pool:
                    texts = pool.submit(out.read), pool.submit(err.read)
                    status = self._wait(pid, timeout)
                    return subprocess.CompletedProcess(command, status, *(text.result() for text in texts))
        finally:
            self._busy.release()

    def _reply(self, timeout=None):
        self._line.settimeout(timeout)
        reply = self._line.recv(32)
        assert reply, self._process.stderr.read().decode()
        return int(reply)

    def _wait(self, pid, timeout):
        try:
            return self._reply(timeout)
        except BaseException:
            os.killpg(pid, signal.SIGKILL)
            self._reply()
            raise


def serve():
    """Returns only in a program's process, with its code and globals."""
    gc.disable()
    del sys.path[0]
    _preload(sys.argv[1:])
    line = socket.socket(fileno=os.dup(0))
    while True:
        request, streams, _, _ = socket.recv_fds(line, _LONGEST_REQUEST, 2)
        if not request:
            os._exit(0)
        command, folder, environment = json.loads(request)
        pid = None if _shadows_a_module(folder, environment) else os.fork()
        if pid == 0:
            line.close()
            os.setsid()
            for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
                os.dup2(stream, number)
                os.close(stream)
            os.chdir(folder)
            gc.enable()
            return _become(command, environment)
        for stream in streams:
            os.close(stream)
        line.send(b"%d" % (pid or 0))
        if pid:
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _preload(names):
    """A program ends as usual, but does not take these apart, which would be half of its cost."""
    before, loaded = set(sys.modules), {}
    atexit.register(lambda: [sys.modules.pop(name, None) for name in loaded])
    for name in names:
        module = importlib.import_module(name)
        if name.startswith("pprof_run") and hasattr(module, "__path__"):
            for each in pkgutil.walk_packages(module.__path__, f"{name}."):
                if not each.name.endswith("parquet"):  # an extra
                    importlib.import_module(each.name)
    loaded.update((name, module) for name, module in sys.modules.items() if name not in before)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)  # runs after the handlers that are added later, and before all others
    gc.freeze()


def _python_path(folder, environment):
    entries = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    return [os.path.normpath(os.path.join(folder, entry)) for entry in entries]


def _shadows_a_module(folder, environment):
    added = [entry for entry in _python_path(folder, environment) if entry not in sys.path]
    return any(each.name in {*sys.modules, "sitecustomize"} for each in pkgutil.iter_modules(added))


def _become(command, environment):
    if command[0] == "python":
        return _enter_program(command, environment)
    if os.path.basename(command[0]) == "pprof-run" and "torch" in sys.modules and (order := _fork_standby()):
        return _enter_program(*order)
    _hide_torch()
    script = os.path.join(BIN, command[0])
    try:
        exec(*_enter_script([script, *command[1:]], environment))
    except SystemExit as leaving:
        status = leaving.code or 0
    except BaseException:
        status = traceback.print_exc() or 1
    sys.stdout.flush(), sys.stderr.flush()
    os._exit(status)


def _fork_standby():
    """A child that stands in for the one that pprof-run will spawn. In it, this returns what to run."""
    receiving, sending = os.pipe()
    if (standby := os.fork()) == 0:
        os.close(sending)
        with open(receiving) as pipe:
            command, environment, ignored = json.loads(pipe.read() or os._exit(0))
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        return command, environment
    os.close(receiving)
    spawn = os.posix_spawnp

    def hand_over(file, command, environment, **options):
        os.posix_spawnp = spawn
        if shutil.which(file) == os.path.join(BIN, "python") and "".join(command[1:2]).endswith(".py"):
            ignored = [each for each in signal.valid_signals() if signal.getsignal(each) == signal.SIG_IGN]
            with open(sending, "w") as pipe:
                json.dump([[os.fspath(word) for word in command], environment, ignored], pipe)
            return standby
        os.close(sending)
        os.waitpid(standby, 0)
        return spawn(file, command, environment, **options)

    os.posix_spawnp = hand_over
    return None


class _TorchAgain:
    """Answers `import torch` with the modules that were hidden."""

    def __init__(self, modules):
        self._modules, self._spec = modules, modules["torch"].__spec__

    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self) if name == "torch" else None

    def create_module(self, spec):
        return self._modules["torch"]

    def exec_module(self, module):
        module.__spec__ = self._spec
        sys.modules.update(self._modules)


def _take_modules(*packages):
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}


def _hide_torch():
    if "torch" in sys.modules:
        sys.meta_path.insert(0, _TorchAgain(_take_modules("torch")))


def _enter_program(command, environment):
    _hide_torch()
    _take_modules("pprof_run")
    return _enter_script(command[1:], environment)


def _enter_script(arguments, environment):
    """What Python does as it starts."""
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, path = arguments, os.path.abspath(arguments[0])
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None
    sys.path[:0] = [entry for entry in _python_path(os.getcwd(), environment) if entry not in sys.path]
    if importlib.util.find_spec("sitecustomize"):
        try:
            importlib.import_module("sitecustomize")
        except ImportError as error:
            assert error.name == "sitecustomize"
    sys.path.insert(0, os.path.dirname(path))
    main = sys.modules["__main__"] = type(sys)("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader, __builtins__=builtins)
    return loader.source_to_code(loader.get_data(path), path), vars(main)
