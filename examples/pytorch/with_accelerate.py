"""Fits a line with accelerate. Nothing in it names rondo.

RONDO_REPLACE_GLOO=1 rondo-run -n 2 python with_accelerate.py
"""

import torch
from accelerate import Accelerator
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(cpu=True)
torch.manual_seed(0)
inputs = torch.randn(128, 8)
loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=8)
model = torch.nn.Linear(8, 1)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.05), loader)

for _ in range(3):
    for x, y in loader:
        optimizer.zero_grad()
        accelerator.backward(mse_loss(model(x), y))
        optimizer.step()

errors = torch.cat([accelerator.gather_for_metrics(model(x).detach() - y) for x, y in loader])
accelerator.print(f"final loss {errors.square().mean().item()!r}")
accelerator.end_training()
