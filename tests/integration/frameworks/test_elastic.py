"""open, grow and State."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rondo
import rondo.torch
import torch
from running import on_ranks, refused

OPTIONS = {"interface": "lo", "timeout": 60, "log": "off"}


def alone(**options):
    return rondo.Communicator(rondo.Job.at("localhost:1", 0, 1), **OPTIONS, **options)


def test_a_job_grows_by_a_ticket_or_its_file(tmp_path):
    world = alone(ticket_file=tmp_path / "ticket")
    refused("call open", world.grow)
    ticket = world.open()
    assert world.grow() is None
    refused("cut short", rondo.Job.into, ticket[:-2])

    def newcomer(given):
        larger = rondo.Communicator(rondo.Job.into(given), **OPTIONS)
        assert larger.previous_ranks()[-1] == rondo.NO_RANK
        return larger.allreduce(10)

    with ThreadPoolExecutor(1) as pool:
        for given in (ticket, tmp_path / "ticket"):
            result = pool.submit(newcomer, given)
            while (larger := world.grow()) is None:
                assert not result.done(), result.result()
            assert (larger.previous_ranks(), larger.allreduce(1), result.result()) == ([0, rondo.NO_RANK], 11, 11)
            world = larger.shrink()


class Counter:
    def __init__(self):
        self.count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, saved):
        self.count = saved["count"]


@pytest.mark.parametrize("commit_every", [1, 4])
def test_a_state_restores_each_kind_of_part_after_a_rank_leaves(commit_every):
    def body(world):
        number, array, counter = world.rank, np.zeros(3), Counter()
        state = rondo.State(world, array=array, counter=counter, steps=[])
        state.commit_every = commit_every

        def take_step(now, step):
            array[:] += step
            counter.count += 1
            state.steps.append(step)
            if number == 0 and step == 6:
                now.abort("pre-empted")
            now.barrier()

        try:
            with world:
                state.run(10, take_step)
                assert (state.world, world.rank, world.allreduce(1)) == (world, number - 1, 2)
                return world.size, state.array is array, array.tolist(), counter.count, state.steps
        except rondo.Error as error:
            return error.code

    survivor = (2, True, [45, 45, 45], 10, list(range(10)))
    assert on_ranks(3, body, interface="lo") == [rondo.Code.ABORTED, survivor, survivor]


def test_a_state_restores_what_it_was_given_in_place_and_nothing_else():
    data, tensor, nested = np.arange(6.0), torch.zeros(2), {"pair": (np.zeros(1), [torch.zeros(1)])}
    array, (inner,) = nested["pair"]
    state = rondo.State(alone(), tensor=tensor, nested=nested, batch=np.zeros(1))
    failures = [rondo.Error("late", rondo.Code.TIMEOUT)]

    def take_step(_, step):
        for each in (tensor, array, inner):
            each[:] += 1
        nested[step] = nested.get(step, 0) + 1
        state.batch = data[step : step + 1]
        if step == 2 and failures:
            raise failures.pop()
        return torch.tensor(step < 3)

    state.run(6, take_step)
    assert (tensor.tolist(), array, inner, nested[2], data.tolist()) == ([4, 4], 4, 4, 1, [0, 1, 2, 3, 4, 5])


def test_a_failure_in_a_smaller_communicator_costs_no_rank():
    def body(world):
        failures = ["once"] * (world.rank == 3)

        def take_step(_, step):
            part = world.split(world.rank % 2)
            world.barrier()
            if step == 1 and failures:
                part.abort(failures.pop())
            part.barrier()
            world.barrier()

        rondo.State(world).run(3, take_step)
        return world.size

    assert on_ranks(4, body, interface="lo") == [4] * 4


@pytest.mark.parametrize(("commit_every", "length", "cause"), [(2, 1, "commit_every is 2"), (1, 2, "disagree")])
def test_a_newcomer_that_does_not_fit_leaves_and_the_job_goes_on(commit_every, length, cause):
    def newcomer(ticket):
        with rondo.Communicator(rondo.Job.into(ticket), **OPTIONS) as world:
            state = rondo.State(world)
            state.commit_every = commit_every
            state.run(10**9, lambda *_: world.allreduce(np.zeros(length)))

    def take_step(now, _):
        now.allreduce(np.zeros(1))
        return not result.done()

    member = alone()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(newcomer, member.open())
        rondo.State(member).run(10**9, take_step)
    assert cause in str(result.exception())


def test_a_state_refuses_what_cannot_work():
    refused("needs another name", lambda: rondo.State(alone(), step=1))
    refused("a part of its own", lambda: rondo.State(alone(), counters={"all": [Counter()]}))
    refused("takes a Communicator first", rondo.State, np.zeros(3))

    def body(world):
        try:
            with world:
                rondo.State(world, **{"ab"[world.rank]: 0}).run(2, lambda now, _: now.barrier())
        except rondo.Error as error:
            return str(error)
        return "finished"

    first, second = on_ranks(2, body, interface="lo")
    assert first == "finished"
    assert "has the parts ['b'], and the job's has ['a']" in second


def train(world, dtype, until):
    """Ranks are threads here, so nothing may use torch's global generator."""
    generator = torch.Generator().manual_seed(world.rank)
    model = torch.nn.ModuleList([torch.nn.Linear(5, 3, dtype=dtype), torch.nn.Linear(2, 2)])
    for parameter in model.parameters():
        parameter.detach().normal_(generator=generator)
    optimizer = torch.optim.Adam(model.parameters())
    state = rondo.torch.State(world, model, optimizer, losses=[], seen=torch.zeros((), dtype=torch.int64))
    seen = state.seen

    def take_step(now, step):
        def loss_of(part):
            inputs = torch.randn(4, 5, generator=generator.manual_seed(100 * step + part), dtype=dtype)
            return model[0](inputs).square().mean()

        state.losses.append(state.average_gradients(2, loss_of))
        optimizer.step()
        seen.add_(1)
        return until(now, step)

    state.run(10**9, take_step)
    assert seen.item() == state.step
    return state.losses, [parameter.tolist() for parameter in model.parameters()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_newcomers_get_a_model_and_its_optimizer_and_change_no_bit(tmp_path, dtype):
    opened = threading.Event()

    def until(world, step):
        if step == 3:
            opened.set()
        return world.size < 3

    def newcomer():
        assert opened.wait(60)
        return train(rondo.Communicator(rondo.Job.into(tmp_path / "ticket"), **OPTIONS), dtype, until)

    with ThreadPoolExecutor(2) as pool:
        newcomers = [pool.submit(newcomer) for _ in range(2)]
        losses, weights = train(alone(ticket_file=tmp_path / "ticket"), dtype, until)
        assert [each.result() for each in newcomers] == [(losses, weights)] * 2
    assert train(alone(), dtype, lambda _, step: step + 1 < len(losses)) == (losses, weights)


def test_average_gradients_gives_what_backward_does():
    model = torch.nn.Linear(3, 2, dtype=torch.float64)
    inputs = torch.randn(4, 6, 3, dtype=torch.float64)
    scale = torch.nn.Parameter(torch.tensor(2.0))  # which only the optimizer knows
    parameters = [*model.parameters(), scale]
    loss = scale * model(inputs).square().mean()
    expected = torch.autograd.grad(loss, parameters)
    state = rondo.torch.State(alone(), model, torch.optim.SGD(parameters), scale=scale)
    mean = state.average_gradients(4, lambda part: scale * model(inputs[part]).square().mean())
    assert mean == pytest.approx(loss.item())
    torch.testing.assert_close([each.grad for each in parameters], list(expected))
