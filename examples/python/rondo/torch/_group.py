"""torch's collectives in rondo's terms. Each group is a job of its own, which meets through the group's store."""

import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence, Sized
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from .. import Code, Communicator, Error, Job, Request, TimedCalls
from ._staging import ArgumentError, Staging, counts_of, require_alike
from ._work import Work

if TYPE_CHECKING:
    from .._core import Calls, _Op

Tensors: TypeAlias = list[Tensor]
Step: TypeAlias = "Callable[[Calls[Any], Staging], Any]"

_OPERATORS: "dict[dist.ReduceOp.RedOpType, _Op]" = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PRODUCT: "prod",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.AVG: "avg",
    dist.ReduceOp.BAND: "bit_and",
    dist.ReduceOp.BOR: "bit_or",
    dist.ReduceOp.BXOR: "bit_xor",
}


class _Options(Protocol):
    """torch has a class for each call, with those of these that the call needs."""

    reduceOp: dist.ReduceOp
    rootRank: int
    timeout: timedelta


# A group's methods also have short forms, which take one tensor for a list, and an operator or a root for the options.


def _op(options: _Options | int | None) -> "_Op":
    """An int in place of the options is a root and not an operator, although it compares equal to one."""
    given = dist.ReduceOp.SUM if options is None or isinstance(options, int) else getattr(options, "reduceOp", options)
    kind = getattr(given, "op", given)
    if kind not in _OPERATORS:
        raise ArgumentError(f"the rondo back end has no {kind}")
    return _OPERATORS[kind]


def _root(options: _Options | int | None) -> int:
    return 0 if options is None else options if isinstance(options, int) else options.rootRank


def _only(tensors: Tensors | Tensor) -> Tensor:
    if not isinstance(tensors, Tensor) and len(tensors) != 1:
        raise ArgumentError(f"the rondo back end takes one tensor a rank, not {len(tensors)}")
    return _all(tensors)[0]


def _all(tensors: Sequence[Tensors | Tensor] | Tensor) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else [each for part in tensors for each in _all(part)]


def _require_length(listed: Sized, length: int, counted: str) -> None:
    if len(listed) != length:
        raise ArgumentError(f"the list has {len(listed)} entries for {length} {counted}")


def _pairwise(step: Callable[[Tensor, Tensor], Step], outputs: Tensors, inputs: Tensors) -> list[Step]:
    """Lists of different lengths give one step, which refuses the call."""
    if len(outputs) != len(inputs):
        return [lambda _calls, _staging: _require_length(outputs, len(inputs), "inputs")]
    return list(map(step, outputs, inputs))


class ProcessGroup(dist.ProcessGroup):
    """Outputs come before inputs here, as in torch."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta = dist.default_pg_timeout) -> None:
        super().__init__(rank, size)
        job = Job.from_store(rank, size, store.set, lambda key: store.get(key).decode() if store.check([key]) else None)
        limit = None if timeout == dist.default_pg_timeout else timeout.total_seconds()
        self.communicator = Communicator(job, timeout=limit)
        self._blocking: TimedCalls = self.communicator
        self._async = self.communicator.async_()
        self._call_lock = threading.RLock()  # futures' callbacks make calls too
        self._unfinished: weakref.WeakSet[Work] = weakref.WeakSet()
        self._latest: Request | None = None
        self._store = store
        self._name = self._description = ""

    def _run(
        self,
        options: _Options | None,
        results: Sequence[Tensors | Tensor] | Tensor,
        *steps: Step,
        collective: bool = True,
    ) -> Work:
        """Several steps go as one batch. A call blocks under the lock only if no other thread could need the lock."""
        blocks = not getattr(options, "asyncOp", True)
        limit = getattr(options, "timeout", timedelta()).total_seconds()
        staging = Staging()
        with self._call_lock:
            timed = self.communicator.within(limit) if limit > 0 else self._blocking
            calls = timed if blocks and threading.active_count() == 1 else timed.async_() if limit > 0 else self._async
            try:
                if len(steps) == 1:
                    request = steps[0](calls, staging)
                else:
                    batch = calls.batch()
                    for step in steps:
                        step(batch, staging)
                    request = batch.run()
            except Error:
                raise
            except Exception as error:  # torch's own too: the failed call must count, or this rank gets out of step
                if collective:
                    self.communicator.refuse(str(error))
                raise Error(f"rondo: {error}", Code.INVALID_ARGUMENT, [self.rank()]) from None
            work = Work(self.communicator, request, staging, _all(results))
            if request is not None and collective:
                self._unfinished.add(work)
                self._latest = request
        if blocks:
            work.wait()
        return work

    def _shares(self, tensors: Sequence[Tensors | Tensor], own: Tensor, even: bool = False) -> Tensors:
        """One tensor for each rank. This rank's must have the shape of `own`, and if `even` then all must."""
        shares = _all(tensors)
        _require_length(shares, self.size(), "ranks")
        require_alike(shares if even else [shares[self.rank()]], own)
        return shares

    def set_timeout(self, timeout: timedelta) -> None:
        """For the calls that are made from now on."""
        if timeout <= timedelta():
            raise Error(f"rondo: a timeout must be positive, not {timeout}", Code.INVALID_ARGUMENT, [self.rank()])
        with self._call_lock:
            self._blocking = self.communicator.within(timeout.total_seconds())
            self._async = self._blocking.async_()

    def barrier(self, opts: _Options | timedelta | None = None) -> Work:
        """As with Gloo, the results of earlier collectives are in place afterwards."""
        if isinstance(opts, timedelta):
            options = dist.BarrierOptions()
            options.timeout = opts
            return self.barrier(options)
        if not getattr(opts, "asyncOp", True):
            with self._call_lock:
                earlier = list(self._unfinished)
            for work in earlier:
                work.wait()
        return self._run(opts, [], lambda calls, _: calls.barrier())

    def broadcast(self, tensors: Tensors, opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            return calls.broadcast((s.read if self.rank() == _root(opts) else s.write)(_only(tensors)), _root(opts))

        return self._run(opts, tensors, step)

    def allreduce(self, tensors: Tensors, opts: _Options | None = None) -> Work:
        return self._run(opts, tensors, lambda calls, s: calls.allreduce(s.write(_only(tensors)), op=_op(opts)))

    def allreduce_coalesced(self, tensors: Tensors, opts: _Options | None = None) -> Work:
        def step(tensor: Tensor) -> Step:
            return lambda calls, s: calls.allreduce(s.write(tensor), op=_op(opts))

        return self._run(opts, tensors, *map(step, tensors))

    def reduce(self, tensors: Tensors, opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            data = (s.write if self.rank() == _root(opts) else s.read)(_only(tensors))
            return calls.reduce(data, data, _root(opts), _op(opts))

        return self._run(opts, tensors, step)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            input = _only(inputs)
            shares = self._shares(outputs, input)
            return calls.allgatherv(s.read(input), s.write_joined(shares), counts_of(shares))

        return self._run(opts, outputs, step)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            _require_length(outputs, self.size(), "ranks")
            for share in outputs:
                _require_length(share, len(inputs), "inputs")
                for output, input in zip(share, inputs, strict=True):
                    require_alike([output], input)
            return calls.allgather(s.read_joined(inputs), s.write_joined(_all(outputs)))

        return self._run(opts, outputs, step)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: _Options | None = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: _Options | None = None) -> Work:
        def step(output: Tensor, input: Tensor) -> Step:
            return lambda calls, s: calls.allgather(s.read(input), s.write(output))

        return self._run(opts, outputs, *_pairwise(step, outputs, inputs))

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            input = _only(inputs)
            output = s.write_joined(self._shares(outputs, input, even=True)) if self.rank() == _root(opts) else None
            return calls.gather(s.read(input), output, _root(opts))

        return self._run(opts, outputs, step)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            output = _only(outputs)
            input = s.read_joined(self._shares(inputs, output, even=True)) if self.rank() == _root(opts) else None
            return calls.scatter(input, s.write(output), _root(opts))

        return self._run(opts, outputs, step)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            output = _only(outputs)
            shares = self._shares(inputs, output)
            return calls.reduce_scatterv(s.read_joined(shares), s.write(output), counts_of(shares), _op(opts))

        return self._run(opts, outputs, step)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: _Options | None = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: _Options | None = None) -> Work:
        def step(output: Tensor, input: Tensor) -> Step:
            return lambda calls, s: calls.reduce_scatter(s.read(input), s.write(output), _op(opts))

        return self._run(opts, outputs, *_pairwise(step, outputs, inputs))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: _Options | None = None) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            _require_length(inputs, self.size(), "ranks")
            self._shares(outputs, inputs[self.rank()])
            return calls.alltoallv(
                s.read_joined(inputs), counts_of(inputs), s.write_joined(outputs), counts_of(outputs)
            )

        return self._run(opts, outputs, step)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_rows: list[int], input_rows: list[int], opts: _Options | None = None
    ) -> Work:
        """Always an alltoallv, since one rank may pass split sizes where another passes none."""

        def counts(tensor: Tensor, rows: list[int]) -> list[int]:
            if tensor.dim() == 0 or (not rows and len(tensor) % self.size() != 0):
                raise ArgumentError(f"a tensor of {tuple(tensor.shape)} does not divide among {self.size()} ranks")
            return [each * math.prod(tensor.shape[1:]) for each in rows or [len(tensor) // self.size()] * self.size()]

        def step(calls: "Calls[Any]", s: Staging) -> object:
            return calls.alltoallv(
                s.read(input), counts(input, input_rows), s.write(output), counts(output, output_rows)
            )

        return self._run(opts, [output], step)

    def send(self, tensors: Tensors, to: int, tag: int) -> Work:
        return self._run(None, tensors, lambda calls, s: calls.send(s.read(_only(tensors)), to, tag), collective=False)

    def recv(self, tensors: Tensors, source: int, tag: int) -> Work:
        def step(calls: "Calls[Any]", s: Staging) -> object:
            return calls.recv(s.write(_only(tensors)), source, tag)

        return self._run(None, tensors, step, collective=False)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        raise Error("rondo: a receive must name its source; pass src", Code.INVALID_ARGUMENT, [self.rank()])

    # Older versions of torch call these methods by other names, and the manual offers the back end for those too.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def abort(self) -> None:
        self.communicator.abort("its process group was aborted")

    def shutdown(self) -> None:
        """As with Gloo, the collectives that have been made are finished first."""
        while self._latest is not None and not self._latest._ended():  # `wait` would mark its failure as reported
            time.sleep(1e-3)
        self._latest = None
        self.communicator._handle.leave()

    # torch gets the following from a group's back end for each device. This group has none, so it answers itself.

    def getBackendName(self) -> str:
        return "rondo"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_sequence_number_for_group(self) -> int:
        return self.communicator.last_call()

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]
