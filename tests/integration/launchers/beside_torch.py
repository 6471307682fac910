"""rondo before, beside and after torch.distributed, in one process."""

import ctypes
import sys
import time

import torch
import torch.distributed as dist

check = ctypes.CDLL(sys.argv[1]).check_detected_job
assert check() == 0
dist.init_process_group("gloo")
assert check() == 0
ones = torch.ones(1)
dist.all_reduce(ones)
assert ones.item() == dist.get_world_size()
time.sleep(0.5 if dist.get_rank() == 0 else 0)  # so that the others still find its store
dist.destroy_process_group()
assert check() == 0
