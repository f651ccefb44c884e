"""Train a small convolutional network to tell noisy stripes from noisy checks.

Usage: python train.py [EPOCHS]
"""

import sys

import torch
from torch import nn
from torch.profiler import record_function
from torch.utils.data import DataLoader, TensorDataset

SIDE = 32


def make_dataset(size: int) -> TensorDataset:
    stripes = (torch.arange(SIDE) // 4 % 2).expand(SIDE, SIDE)
    patterns = torch.stack([stripes, stripes ^ stripes.T]).float()
    labels = torch.randint(2, (size,))
    return TensorDataset((patterns[labels] + 2 * torch.randn(size, SIDE, SIDE)).unsqueeze(1), labels)


def make_model() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * (SIDE // 4) ** 2, 2))


def main(epochs: int) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = make_model().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    loader = DataLoader(make_dataset(1024), batch_size=64, shuffle=True)

    for epoch in range(epochs):
        for images, labels in loader:
            with record_function("forward"):
                loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            with record_function("backward"):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
