"""One of three ranks that test rondo.torch's Horovod names. A single process with all ranks' data is the oracle."""

import copy
import gc
import warnings

import pytest
import rondo
import rondo.torch as hvd
import torch
from torch import nn
from torch.testing import assert_close

hvd.init()
RANK, SIZE = hvd.rank(), hvd.size()
torch.set_default_dtype(torch.float64)
warnings.simplefilter("error")


def data(rank, step, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(100 * step + rank))


def refused(words, call, *arguments, **keywords):
    with pytest.raises(rondo.Error, match=words):
        call(*arguments, **keywords)


def train_both(model, make_optimizer, loss_of, before_step=lambda model, optimizer, step: None, **options):
    """`loss_of(model, rank, step)` may be None, for a rank without data."""
    hvd.broadcast_parameters(model.named_parameters(), 0)
    alone = copy.deepcopy(model)
    plain = make_optimizer(alone)
    distributed = hvd.DistributedOptimizer(make_optimizer(model), model.named_parameters(), **options)
    for step in range(4):
        for each, optimizer, ranks in (model, distributed, [RANK]), (alone, plain, range(SIZE)):
            before_step(each, optimizer, step)
            optimizer.zero_grad()
            losses = [loss for rank in ranks if (loss := loss_of(each, rank, step)) is not None]
            if losses:
                (sum(losses) / len(ranks)).backward()
            optimizer.step()
    assert_close(model.state_dict(), alone.state_dict())


def sgd(model):
    return torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=0.1)


def buckets_match_whatever_each_rank_uses_and_in_whichever_order():
    def loss_of(model, rank, step):
        x = data(rank, step, 2, 730)
        for index in [[0, 1, 2], [2, 1], [1, 0, 2], []][(rank + step) % 4] + [3] * (step == 2 and rank == 1):
            x = model[index](x).tanh()
        return x.square().sum() if x.requires_grad else None

    train_both(nn.ModuleList(nn.Linear(730, 730) for _ in range(4)), sgd, loss_of)


def reductions_run_while_the_backward_pass_does():
    model = nn.Sequential(*[nn.Linear(730, 730, bias=False) for _ in range(3)])
    optimizer = hvd.DistributedOptimizer(sgd(model))
    for step in range(2):
        hidden = model[0](data(RANK, step, 2, 730))
        started = []
        hidden.register_hook(lambda _, started=started: started.append(optimizer._reducer._started))
        model[1:](hidden).sum().backward()
        optimizer.step()
    assert started == [2]

    # They finish while rank 0 does not call rondo's optimizer, or the other ranks would never reach the barrier.
    model(data(RANK, 0, 2, 730)).sum().backward()
    for rank in 1, 0:
        if min(RANK, 1) == rank:
            optimizer.synchronize()
        hvd.barrier()


def gradients_that_share_memory_are_each_reduced_once():
    def loss_of(model, rank, step):
        x = model[0].view(2, 2) + (model[1].view(2, 2) if rank != 1 else 0)
        return (x * data(rank, step, 2, 2)).sum()

    train_both(nn.ParameterList([torch.ones(4), torch.ones(4)]), sgd, loss_of)


def a_sparse_gradient_may_be_missing_on_a_rank():
    def loss_of(model, rank, step):
        return None if rank == step else (model(torch.tensor([rank, step, step])) * data(rank, step, 3, 2)).sum()

    train_both(nn.Embedding(5, 2, sparse=True), lambda model: torch.optim.SparseAdam(model.parameters()), loss_of)


def parameters_may_be_unfrozen_or_strided():
    def unfreeze(model, optimizer, step):
        if step == 2:
            optimizer.add_param_group({"params": model[0].requires_grad_().parameters()})

    model = nn.Sequential(nn.Conv2d(2, 2, 2).requires_grad_(False), nn.Conv2d(2, 2, 2))
    model.to(memory_format=torch.channels_last)
    train_both(model, sgd, lambda model, rank, step: model(data(rank, step, 1, 2, 3, 3)).square().sum(), unfreeze)


def a_closure_is_followed_by_a_reduction():
    weights = [torch.zeros(2, requires_grad=True) for _ in range(2)]
    optimizers = [hvd.DistributedOptimizer(torch.optim.LBFGS(weights[:1])), torch.optim.LBFGS(weights[1:])]
    for weight, optimizer, ranks in zip(weights, optimizers, [[RANK], range(SIZE)], strict=True):

        def closure(weight=weight, optimizer=optimizer, ranks=ranks):
            optimizer.zero_grad()
            loss = sum((weight - data(rank, 0, 2)).cosh().sum() for rank in ranks) / len(ranks)
            loss.backward()
            return loss

        optimizer.step(closure)
    assert_close(*weights)


def compressed_gradients_are_rounded_to_half_precision():
    weight = torch.zeros(1, requires_grad=True)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], lr=1), compression=hvd.Compression.fp16)
    (weight * (RANK + 1.0001)).sum().backward()
    optimizer.step()
    assert weight.item() == -2


def only_the_root_needs_to_have_loaded_a_checkpoint():
    def adam(steps, lr):
        weight = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.Adam([weight], lr)
        for _ in range(steps):
            weight.grad = torch.arange(3.0)
            optimizer.step()
        return optimizer

    original = adam(2, 0.5) if RANK == 1 else adam(0, 0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(original, 0.5)
    optimizer, steps = hvd.DistributedOptimizer(original), []
    hvd.broadcast_optimizer_state(optimizer, 1)
    assert_close(optimizer.state_dict()["state"], adam(2, 0.5).state_dict()["state"])
    assert isinstance(optimizer, torch.optim.Adam) and scheduler.optimizer.param_groups[0]["lr"] == 0.5

    optimizer.register_step_post_hook(lambda *_: steps.append(1))
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.param_groups[0]["params"][0].grad = torch.full((3,), float(RANK))
    optimizer.step()
    assert steps == [1] and optimizer.param_groups[0]["params"][0].grad.tolist() == [1, 1, 1]


def batch_norm_sees_all_ranks_batches():
    for options in {}, {"momentum": None, "affine": False}, {"track_running_stats": False}:
        ours, theirs = hvd.SyncBatchNorm(2, **options), nn.BatchNorm1d(2, **options)
        for step in range(2):
            inputs = [(data(rank, step, 2 * rank, 2, 3) + 1000).requires_grad_() for rank in range(SIZE)]
            weights = [data(rank, 9, 2 * rank, 2, 3) for rank in range(SIZE)]
            mine = inputs[RANK].detach().requires_grad_()
            output, expected = ours(mine), theirs(torch.cat(inputs))
            (output * weights[RANK]).sum().backward()
            (expected * torch.cat(weights)).sum().backward()
            assert_close([output, mine.grad], [expected.split([0, 2, 4])[RANK], inputs[RANK].grad])
        assert_close(ours.state_dict(), theirs.state_dict())
        totals = [hvd.allreduce(each.grad, op=hvd.Sum) for each in ours.parameters()]
        assert_close(totals, [each.grad for each in theirs.parameters()])
        assert_close(ours.eval()(inputs[1]), theirs.eval()(inputs[1]))


def strided_and_tied_tensors_are_written_in_place():
    matrix = torch.arange(6.0).view(2, 3) * RANK
    hvd.allreduce_(matrix[:, 1], op=hvd.Sum)
    assert matrix.tolist() == [[0, 3, 2 * RANK], [3 * RANK, 12, 5 * RANK]]
    hvd.broadcast_parameters({"a": matrix, "b": matrix, "c": matrix.T}, 2)
    assert matrix.tolist() == [[0, 3, 4], [6, 12, 10]]


def misuse_of_the_optimizer_is_named():
    model = nn.Linear(2, 1)
    refused("lacks the optimizer's parameters", hvd.DistributedOptimizer, sgd(model), [("bias", model.bias)])
    refused("more than once", hvd.DistributedOptimizer, sgd(model), [("a", model.bias), ("a", model.weight)])
    refused("positive integer", hvd.DistributedOptimizer, sgd(model), backward_passes_per_step=0)
    refused("needs op=hvd.Average", hvd.DistributedOptimizer, sgd(model), op=hvd.Sum, gradient_predivide_factor=2)
    refused("use op=hvd.Average", hvd.DistributedOptimizer, sgd(model), op=hvd.Adasum)
    hvd.DistributedOptimizer(sgd(model))  # which must not go on watching the parameters once it is dropped
    gc.collect()
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())
    model(torch.ones(2)).backward()
    refused("zero_grad.. after backward", optimizer.zero_grad)
    refused("raise backward_passes_per_step", model(torch.ones(2)).backward)
    optimizer.synchronize()
    with pytest.warns(UserWarning, match="skip_synchronize"):
        optimizer.step()
    model(torch.ones(2)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    refused("changed while it was being reduced", optimizer.step)


def what_is_not_offered_says_what_to_do():
    x = torch.ones(4)
    refused("same number of steps", hvd.join)
    refused("split", hvd.ProcessSet, [0, 1])
    refused("split", hvd.allreduce, x, process_set=[0])
    refused("split one", hvd.init, [0, 1])
    refused("rondo.torch.State", hvd.elastic.run, print)
    refused("not a float", hvd.allreduce, 1.0)
    refused("sparse_allreduce_async", hvd.allreduce_, x.to_sparse())
    refused("op or average", hvd.allreduce, x, average=True, op=hvd.Sum)
    refused("root_rank is 3", hvd.broadcast, x, 3)
    refused("pass splits", hvd.alltoall, x)
    refused("only the first axis", hvd.allgather, torch.ones(1, RANK + 1))
    refused("has a gradient", hvd.allreduce(x.requires_grad_(), op=hvd.Max).sum().backward)
    refused("a handle is", hvd.synchronize, 3)
    assert hvd.allreduce(x, op=hvd.Sum).tolist() == [3] * 4 and not hvd.nccl_built()


def named_calls_in_different_orders_are_a_mismatch():
    with pytest.raises(hvd.HorovodInternalError, match="marker of a named call"):
        hvd.synchronize(hvd.allreduce_async(torch.ones(1), name="loss" if RANK else "accuracy"))


for case in [
    buckets_match_whatever_each_rank_uses_and_in_whichever_order,
    reductions_run_while_the_backward_pass_does,
    gradients_that_share_memory_are_each_reduced_once,
    a_sparse_gradient_may_be_missing_on_a_rank,
    parameters_may_be_unfrozen_or_strided,
    a_closure_is_followed_by_a_reduction,
    compressed_gradients_are_rounded_to_half_precision,
    only_the_root_needs_to_have_loaded_a_checkpoint,
    batch_norm_sees_all_ranks_batches,
    strided_and_tied_tensors_are_written_in_place,
    misuse_of_the_optimizer_is_named,
    what_is_not_offered_says_what_to_do,
    named_calls_in_different_orders_are_a_mismatch,
]:
    case()
print("all cases passed")
