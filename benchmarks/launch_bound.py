"""Trains a deep, narrow network on a GPU, whose kernels take less time than launching them.

Usage: python launch_bound.py STEPS [DEVICE]
"""

import sys

import torch
from torch import nn

device = sys.argv[2] if len(sys.argv) > 2 else "cuda"
model = nn.Sequential(*(part for _ in range(40) for part in (nn.Linear(32, 32), nn.GELU()))).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.randn(8, 32, device=device)
for _ in range(int(sys.argv[1])):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.6f}")
