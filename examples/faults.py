"""A small training loop with one fault put in, or mended. Each is named after the finding that it causes.

Usage: python faults.py FAULT [mended]
"""

import gc
import json
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS, BATCH, WIDTH = 30, 128, 512


class Remote(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(0.015)  # stands for a download
        return torch.ones(WIDTH).expand(BATCH, WIDTH)


def train(fault, mended):
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batches, history, config = [torch.ones(BATCH, WIDTH)] * STEPS, [], list(range(200_000))
    forward = torch.compile(model, backend="aot_eager", dynamic=mended) if fault == "recompile" else model
    if fault == "input-bound":
        batches = DataLoader(Remote(), batch_size=None, num_workers=4 if mended else 0)
    if fault == "gc-pause" and mended:
        gc.freeze()

    for step, batch in enumerate(batches):
        if fault == "untraced-time" and not mended:
            json.dumps(config)
        if fault == "recompile":
            batch = torch.ones(BATCH - step // 5, WIDTH)
        output = forward(batch)
        if fault == "tiny-ops":
            cells = [(i, j) for i in range(BATCH) for j in range(6)]
            output = output[:, :6] if mended else torch.stack([output[cell] for cell in cells])
        loss = output.square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if fault == "gc-pause" and step % 5 == 4:
            gc.collect()
        if fault == "slow-step" and step == STEPS // 2 and not mended:
            time.sleep(0.6)  # stands for a checkpoint
        if fault == "memory-growth":
            history.append(loss.item() if mended else output.detach().repeat(8, 1))


if __name__ == "__main__":
    train(sys.argv[1], mended=sys.argv[2:] == ["mended"])
