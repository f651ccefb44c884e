"""Programs that tests in more than one folder profile."""

import textwrap

TRAINING = """
    import contextlib, sys, torch
    from torch import nn
    profiler = torch.profiler.profile() if sys.argv[1:] else contextlib.nullcontext()
    with profiler:
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters())
        for batch in torch.utils.data.DataLoader(torch.rand(12, 1, 4, 4), batch_size=2):
            with torch.profiler.record_function("forward"):
                loss = model(batch).mean()
            loss.backward()
            optimizer.step()
        print(loss.item())
    if sys.argv[1:]:
        profiler.export_chrome_trace(sys.argv[1])
"""


ADAM = """\
    import contextlib, sys, torch, torch.nn as nn
    with torch.profiler.profile(profile_memory=True) if sys.argv[1:] else contextlib.nullcontext() as own:
        model = nn.Sequential(nn.Linear(100, 200), nn.Tanh(), nn.Linear(200, 50)).double()
        optimizer = torch.optim.Adam(model.parameters())
        batch = torch.randn(4000, 100, dtype=torch.float64)
        for _ in range(3):
            model(batch).sum().backward()
            optimizer.step()
    if own:
        own.export_chrome_trace("own.json")
"""


LONG = """
    import gc, sys, threading, time, torch, pprof_run
    gc.disable()
    x, steps = torch.ones(1), int(sys.argv[1])
    def beside():
        with torch.profiler.record_function("beside"):
            for _ in range(steps * 5):
                x.sin()
    thread = threading.Thread(target=beside, name="prefetcher")
    began = time.perf_counter_ns()
    with torch.profiler.record_function("everything"):
        thread.start()
        for at in range(steps):
            for _ in range(20):
                x.neg()
            if at == steps // 2:
                with torch.profiler.record_function("the slow one"):
                    gc.collect(); time.sleep(1)
            pprof_run.step()
        thread.join()
    print(time.perf_counter_ns() - began)
"""


LAYERS = textwrap.dedent(
    """\
    import contextlib, sys, torch
    from torch import nn
    from torch.utils import flop_counter; quiet_counter = lambda: flop_counter.FlopCounterMode(display=False)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.up = nn.Conv2d(3, 4, 3, stride=2, padding=1), nn.ConvTranspose2d(4, 2, 2)
            self.layers = nn.ModuleList([nn.Linear(5, 5), nn.Linear(5, 5)])
        def forward(self, x):
            x = self.up(self.conv(x))  # convolutions
            for layer in self.layers:
                x = layer(x)  # linear
            return torch.cat([x @ x, x], dim=1).mul(0.5)  # the_rest
    tools = {"profile": lambda: torch.profiler.profile(record_shapes=True), "count": quiet_counter}
    with tools.get(sys.argv[-1], contextlib.nullcontext)() as tool:
        net = Net()
        for _ in range(2):
            with torch.profiler.record_function("forward"):
                loss = net(torch.ones(2, 3, 8, 8)).sum()  # loss
            loss.backward()  # backward
    if sys.argv[-1] == "profile":
        tool.export_chrome_trace("own.json")
    if sys.argv[-1] == "count":
        import json; print(json.dumps({str(op): n for op, n in tool.get_flop_counts()["Global"].items()}))
    """
)


ON_THE_SIMULATOR = """
    import sim, torch
    sim.init(as_cuda=True)
    weight = torch.ones(4, 4).to("sim").requires_grad_()
    for _ in range(3):
        with torch.profiler.record_function("step"):
            sim.launch("through_the_driver", 300, through_driver=True)
            loss = torch.tanh(weight).sum()
            loss.backward()
            loss.item()
    with torch.profiler.record_function("replay"):
        sim.launch_graph("node", 20, nodes=5)
    weight.grad.zero_()
    side, event = sim.Stream(), sim.Event()
    event.record(), side.wait_event(event), event.synchronize(), side.synchronize(), sim.synchronize()
    sim.launch("unfinished_at_exit", 300_000)
"""
