"""Trains with DDP and both FSDPs, on Gloo and on rondo, and compares the weights. It never imports rondo."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard


def ddp(model, group):
    wrapped = nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.01)
    return wrapped, lambda: [each.detach() for each in model.parameters()]


def fsdp(model, group):
    wrapped = FullyShardedDataParallel(model, process_group=group, device_id=torch.device("cpu"))
    return wrapped, lambda: [each.detach() for each in wrapped.parameters()]  # this rank's shard


def fsdp2(model, group):
    mesh = DeviceMesh.from_group(group, "cpu")
    for part in [model[0], model[3], model]:
        fully_shard(part, mesh=mesh)
    return model, lambda: [each.full_tensor() for each in model.parameters()]


def train(wrap, group):
    torch.manual_seed(dist.get_rank() if wrap is ddp else 0)  # DDP broadcasts rank 0's
    layers = [nn.Linear(33, 101), nn.BatchNorm1d(101), nn.Tanh(), nn.Linear(101, 67), nn.Tanh(), nn.Linear(67, 3)]
    model, weights = wrap(nn.Sequential(*layers), group)
    before = torch.cat([each.flatten() for each in weights()])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    torch.manual_seed(100 + dist.get_rank())
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(torch.randn(16, 33)), torch.randn(16, 3)).backward()
        optimizer.step()
    after = torch.cat([each.flatten() for each in weights()])
    assert (after - before).abs().max() > 1e-3
    return after


dist.init_process_group("rondo")
gloo = dist.new_group(backend="gloo")
for wrap in [ddp, fsdp, fsdp2]:
    calls = dist.group.WORLD.communicator.last_call()
    ours, theirs = train(wrap, dist.group.WORLD), train(wrap, gloo)
    assert dist.group.WORLD.communicator.last_call() >= calls + 10
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0 if dist.get_world_size() == 2 else 1e-6)
    print(f"{wrap.__name__} agrees\n", end="")
dist.destroy_process_group()
