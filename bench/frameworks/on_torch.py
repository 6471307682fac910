"""Gloo and rondo as back ends of torch.distributed, beside torch's fake one, which sends nothing.

The arguments name the parts to run. Models have random weights.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from timing import print_result, time_interleaved
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook

BUCKET = 25 << 20  # DDP's, in bytes
Runner = Callable[[], object]


def compare(row: str, rounds: int, make: Callable[[dist.ProcessGroup], Runner], each: int = 1) -> None:
    """`make` gives what to time on a group, which does the row's work `each` times. The slower rank's time counts."""

    def until_all_finish(runner: Runner) -> Runner:
        return lambda: (runner(), dist.barrier())

    runners = {backend: until_all_finish(make(group)) for backend, group in groups.items()}
    seconds = time_interleaved(rounds, dist.barrier, **runners)
    print_result(dist.get_rank(), row, {backend: total / each for backend, total in seconds.items()})


def small() -> None:
    data, calls = torch.zeros(2), 500

    def blocking(group: dist.ProcessGroup) -> None:
        for _ in range(calls):
            dist.all_reduce(data, group=group)

    def by_future(group: dist.ProcessGroup) -> None:
        for _ in range(calls):
            dist.all_reduce(data, group=group, async_op=True).get_future().wait()

    compare("allreduce of 8 B, blocking", 21, lambda group: partial(blocking, group), calls)
    compare("allreduce of 8 B, by a future", 21, lambda group: partial(by_future, group), calls)


def decoding() -> None:
    """SmolLM2-135M's shape, but with 12 heads in place of 9, so that two ranks can share them."""
    import transformers

    shape = {"vocab_size": 49152, "hidden_size": 576, "num_hidden_layers": 30, "head_dim": 48}
    ranks, tokens = dist.get_world_size(), 4
    share = {"intermediate_size": 1536 // ranks, "num_attention_heads": 12 // ranks, "num_key_value_heads": 4 // ranks}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape, **share, tie_word_embeddings=True)).eval()
    current: list[dist.ProcessGroup] = []
    for layer in model.model.layers:
        for partial_sum in (layer.self_attn.o_proj, layer.mlp.down_proj):
            partial_sum.register_forward_hook(lambda _layer, _input, output: dist.all_reduce(output, group=current[0]))

    def generate(group: dist.ProcessGroup) -> None:
        current[:] = [group]
        model.generate(
            torch.ones(1, 1, dtype=torch.long),
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=False,
            pad_token_id=0,
        )

    compare("a token of 135M parameters, tensor-parallel", 61, lambda group: partial(generate, group), tokens)


def buckets_for(model: nn.Module) -> list[Tensor]:
    counts = [0]
    for parameter in reversed(list(model.parameters())):
        counts += [0] if 4 * counts[-1] >= BUCKET else []
        counts[-1] += parameter.numel()
    return [torch.zeros(count) for count in counts]


def training() -> None:
    import transformers

    def make_model() -> nn.Module:
        return transformers.GPT2LMHeadModel(transformers.GPT2Config())

    buckets, tokens = buckets_for(make_model()), torch.randint(50257, (1, 64))

    def reduce_all(group: dist.ProcessGroup) -> None:
        for work in [dist.all_reduce(each, group=group, async_op=True) for each in buckets]:
            work.wait()

    def stepper(group: dist.ProcessGroup) -> Runner:
        model = nn.parallel.DistributedDataParallel(make_model(), process_group=group)
        if group is groups["fake"]:  # whose futures do not hold the bucket, as DDP needs
            model.register_comm_hook(None, noop_hook)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

        def step() -> None:
            optimizer.zero_grad()
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()

        step()  # after which DDP rebuilds its buckets
        return step

    compare("GPT-2's gradients alone", 9, lambda group: partial(reduce_all, group))
    compare("GPT-2's DDP step", 15, stepper)


dist.init_process_group("rondo")
groups = {"Gloo": dist.new_group(backend="gloo"), "rondo": dist.new_group(), "fake": dist.new_group(backend="fake")}
for part in sys.argv[1:]:
    {"small": small, "decoding": decoding, "training": training}[part]()
dist.destroy_process_group()
