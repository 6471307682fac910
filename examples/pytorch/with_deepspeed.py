"""Fits a line with DeepSpeed's ZeRO, stage 2. Nothing in it names rondo.

RONDO_REPLACE_GLOO=1 torchrun --nproc-per-node 2 with_deepspeed.py
"""

import deepspeed
import torch
from torch.nn.functional import mse_loss

torch.manual_seed(0)
inputs = torch.randn(128, 8)
model = torch.nn.Linear(8, 1)
config = {"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000}}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters(), lr=0.1), config=config)

for _ in range(3):
    for x in inputs.chunk(engine.world_size)[engine.global_rank].split(8):
        engine.backward(mse_loss(engine(x), x.sum(1, keepdim=True)))
        engine.step()

if engine.global_rank == 0:
    print(f"final loss {mse_loss(model(inputs), inputs.sum(1, keepdim=True)).item()!r}")
