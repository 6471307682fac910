"""Training that loses and gains ranks, and ends with the very weights of one undisturbed process.

    rondo-run -n 4 --restart --ticket-file ticket python elastic.py 20000    # kill any ranks but the last
    rondo-run -n 2 --join ticket python elastic.py 20000                     # add two, from any host

The argument is the number of steps. SIGUSR1 ends the training early.
"""

import hashlib
import signal
import sys
import threading

import rondo
import rondo.torch
import torch

MICRO_BATCHES = 12  # in a step, however many ranks there are


def main(steps: int) -> None:
    told_to_stop = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: told_to_stop.set())
    torch.set_num_threads(1)  # the bits of a matrix product depend on the number of threads
    torch.manual_seed(0)
    teacher = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 4))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9995)
    state = rondo.torch.State(rondo.Communicator(), model, optimizer, schedule=schedule)
    state.on_change = lambda: print(f"step {state.step}: rank {state.world.rank} of {state.world.size}", flush=True)

    def take_step(world: rondo.Communicator, step: int) -> bool:
        def loss_of(micro_batch: int) -> torch.Tensor:
            torch.manual_seed(step * MICRO_BATCHES + micro_batch)  # the data and the dropout depend on nothing else
            inputs = torch.randn(32, 16)
            return torch.nn.functional.mse_loss(model(inputs), teacher(inputs).detach())

        loss = state.average_gradients(MICRO_BATCHES, loss_of)
        optimizer.step()
        schedule.step()
        if world.rank == 0 and step % 1000 == 0:
            print(f"loss {loss:.5f} in step {step}", flush=True)
        return not world.allreduce(told_to_stop.is_set(), op="max")

    state.run(steps, take_step)
    weights = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters()))
    print(f"after {state.step} steps the weights hash to {weights.hexdigest()[:16]}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
