"""Scopes in TorchScript, scopes that a future ends, and RPC between two real processes."""

import socket


def named(events, name):
    return [event for event in events if name in event["name"]]


def encloses(outer, inner, start_only=False):
    end = inner["ts"] + (0 if start_only else inner["dur"])
    return outer["pid"] == inner["pid"] and outer["ts"] <= inner["ts"] and end <= outer["ts"] + outer["dur"]


def test_scripted_scopes_nest_and_a_future_ends_a_scope_on_another_thread(shell):
    source = """
        import threading, time, torch
        from torch.autograd.profiler import record_function
        @torch.jit.script
        def scripted(x):
            with record_function("outer"):
                with record_function("inner"):
                    return x.neg()
        scripted(torch.ones(1))
        future = torch.futures.Future()
        with record_function("until_done") as scope:
            chained = scope._call_end_callbacks_on_future(future)
        def finish():
            torch.ones(1).cos()
            future.set_result(1)
        worker = threading.Thread(target=finish)
        worker.start(), worker.join(), chained.wait()
    """
    run = shell.profile(source)
    (outer,), (inner,), (neg,), (waiting,), (cos,) = (
        named(run.events, name) for name in ("outer", "inner", "aten::neg", "until_done", "aten::cos")
    )
    assert encloses(outer, inner) and encloses(inner, neg) and encloses(waiting, cos)
    assert run.summary["in_flight"] == []


RPC = """
    import os, sys, torch
    from torch.autograd.profiler import record_function
    from torch.distributed import rpc

    @torch.jit.script
    def remote_script(x):
        with record_function("on_callee"):
            return x.neg()

    @torch.jit.script
    def scripted_caller(x):
        with record_function("two_calls"):
            first = rpc.rpc_async("callee", remote_script, (x,))
            second = rpc.rpc_async("callee", remote_script, (x,))
            return first.wait() + second.wait()

    def main(rank):
        meeting = f"tcp://127.0.0.1:{sys.argv[1]}"
        options = rpc.TensorPipeRpcBackendOptions(init_method=meeting, _transports=["uv"])
        rpc.init_rpc(["caller", "callee"][rank], rank=rank, world_size=2, rpc_backend_options=options)
        if rank == 0:
            with record_function("asks"):
                product = rpc.rpc_async("callee", torch.mm, (torch.ones(2, 3), torch.ones(3, 5))).wait()
            try:
                rpc.rpc_sync("callee", torch.mm, (torch.ones(2), torch.ones(3)))
            except RuntimeError as error:
                total = scripted_caller(torch.ones(1))
                print(os.getpid(), product.sum().item(), total.item(), "matrix" in str(error))
        rpc.shutdown()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(main, nprocs=2)
"""


def test_rpc_shows_on_both_sides(shell):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    loopback = {"TP_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    run = shell.profile(RPC, "--shapes", arguments=[port], env=loopback)
    caller, *results = run.stdout.splitlines()[-1].split()
    assert (results, run.summary["notices"], run.summary["in_flight"]) == (["30.0", "-2.0", "True"], [], [])
    here = [event for event in run.events if event["pid"] == int(caller)]
    there = [event for event in run.events if event["pid"] != int(caller)]

    (asks,), (call,) = named(here, "asks"), named(here, "rpc_async#")
    assert call["name"].endswith("mm(caller -> callee)") and encloses(asks, call, start_only=True)
    product = min(named(there, "aten::mm"), key=lambda event: event["ts"])
    assert product["args"]["Input Dims"] == [[2, 3], [3, 5]]
    assert call["ts"] < product["ts"] < call["ts"] + call["dur"]

    (scope,), calls = named(here, "two_calls"), named(here, "rpc_async_jit#")
    assert [encloses(scope, each) for each in calls] == [True, True]
    assert len(named(there, "on_callee")) == 2
