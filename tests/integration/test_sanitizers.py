"""The recorder under AddressSanitizer and UndefinedBehaviorSanitizer, with threads, forks and exit."""

import subprocess

import pytest

from support.commands import BIN

FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize=vptr -O0"
PROGRAM = """
    import gc, os, re, threading, sim, torch, pprof_run
    sim.init()
    (library,) = {line.split()[-1] for line in open("/proc/self/maps") if re.search(r"recorder-.*so$", line)}
    print(b"__asan_report" in open(library, "rb").read())
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    def train(steps):
        for at in range(steps):
            with pprof_run.scope(f"name {at} " * 400), torch.profiler.record_function(f"ProfilerStep#{at}"):
                model(torch.ones(4)).sum().backward()
                pprof_run.step()
    crossing = torch.profiler.record_function("ends on another thread")
    for at in range(300):
        thread = threading.Thread(target=crossing.__enter__ if at == 7 else torch.ones(1).cos)
        thread.start(), thread.join()
    crossing.__exit__(None, None, None)
    train(600)
    torch.ones(1, device="sim").item(), gc.collect()
    pprof_run.report_event("x", 1, 2)
    with torch.profiler.record_function("open across the fork"):
        if os.fork() == 0:
            [model(torch.ones(4)) for _ in range(5)]
            os._exit(0)
    assert os.wait()[1] == 0
    threading.Thread(target=lambda: torch.ones(1).sin() and threading.Event().wait(), daemon=True).start()
"""


def runtime(name):
    return subprocess.run(["g++", f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()


def test_no_report(sim_shell):
    if not runtime("libasan.so").startswith("/"):
        pytest.skip("g++ has no AddressSanitizer here")
    sanitized = {
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    # The shim has no libraries, and takes the sanitizers' from the process.
    environment = {
        **sanitized,
        "LD_PRELOAD": f"{sanitized['LD_PRELOAD']} {runtime('libubsan.so')}",
        "CXX": f"""sh -c 'LD_PRELOAD= exec g++ "$@" {FLAGS}' g++""",
    }
    run = sim_shell.profile(PROGRAM, "--shapes", "--memory", f"--python={BIN / 'python'}", env=environment)
    assert (run.stdout, run.summary["collector"]) == ("True\n", "native"), run.stderr
    assert "Sanitizer" not in run.stderr and "runtime error" not in run.stderr
    assert (run.calls()["aten::cos"], run.calls()["aten::linear"]) == (299, 605)
