"""Trains a deep, narrow network on a GPU, whose kernels take less time than launching them.

Usage: python launch_bound.py STEPS
"""

import sys
from collections.abc import Callable

import torch
from torch import nn


def make_step() -> Callable[[], float]:
    model = nn.Sequential(*(part for _ in range(40) for part in (nn.Linear(32, 32), nn.GELU()))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(8, 32, device="cuda")

    def step() -> float:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


if __name__ == "__main__":
    step = make_step()
    for _ in range(int(sys.argv[1])):
        step()
