"""The loop of an elastic job: it commits each step, recovers from failures, and admits newcomers.

A rank commits a step after the `grow` that follows it, which shows that all ranks have finished that step. After any
change of members, all take the newest commit that any of them has. So one copy of the state is enough.
"""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, NoReturn

from ._communicator import Communicator
from ._core import NO_RANK
from ._errors import Code, Error
from ._state_parts import given_objects, restored, saves_itself

_MAX_FUTILE_FAILURES = 4


class _Summary(NamedTuple):
    """What a rank has committed. `step` is -1 on a newcomer."""

    step: int
    stopped: bool
    length: int
    digest: bytes
    end: int
    commit_every: int


class State:
    """The parts that all ranks keep alike, each of which becomes an attribute.

    The arrays, tensors, lists and dicts given here are restored in place, and so is an object with `state_dict` and
    `load_state_dict`. Any other part must pickle, and its attribute is replaced. `world` follows the job's members.
    """

    _pickler: ClassVar[type[pickle.Pickler]] = pickle.Pickler

    def __init__(self, world: Communicator, /, **parts: object) -> None:
        if not isinstance(world, Communicator):
            raise Error(f"rondo: State takes a Communicator first, not {type(world).__name__}", Code.INVALID_ARGUMENT)
        self.world = world
        self.step = 0
        """The number of the next step. To resume from a checkpoint, set it before `run`."""
        self.commit_every = 1
        self.on_change: Callable[[], object] | None = None
        """Runs on all ranks before the first step, and after each recovery or admission."""
        self.ticket = ""
        self._names = list(parts)
        self._has_state = world.previous_ranks()[world.rank : world.rank + 1] != [NO_RANK]
        self._is_untried = not self._has_state  # a newcomer is, until it has committed a step of its own
        self._has_untried_ranks = False
        self._must_leave = False
        self._given = given_objects(parts.values())
        self._committed: bytes | bytearray = b""
        self._committed_step = (-1, False)
        self._stopped = False
        self._futile_failures = 0
        for name, part in parts.items():
            if hasattr(self, name):
                raise Error(f"rondo: State has its own `{name}`, so a part needs another name", Code.INVALID_ARGUMENT)
            setattr(self, name, part)

    def run(self, end: int, take_step: Callable[[Communicator, int], bool | None]) -> None:
        """Collective. Calls `take_step(world, step)` until `step` is `end`, or until it returns False on all ranks.

        A step may be repeated, with the parts as they were before it.
        """
        if self.commit_every < 1:
            raise Error("rondo: commit_every must be at least 1", Code.INVALID_ARGUMENT)
        self._stopped = self._must_leave = False
        if self._has_state:
            self._commit()
        while True:
            last_barrier = 0
            try:
                self._synchronize(end)
                if not self._take_steps(end, take_step):
                    continue
                self.world.barrier()
                last_barrier = self.world.last_call()
                self._commit()
            except Error as problem:
                if not self._can_recover_from(problem):
                    raise
                self._fail_world_or_leave(problem)
            # The loop ends with a shrink too, since only an agreement lets all survivors leave it together.
            self._move_to(self.world.shrink())
            if 0 < last_barrier <= self.world.last_common_call():
                return

    def _take_steps(self, end: int, take_step: Callable[[Communicator, int], bool | None]) -> bool:
        """Returns False if the job has grown before the end."""
        while self.step < end and not self._stopped:
            self._stopped = _asks_to_stop(take_step(self.world, self.step))
            self.step += 1
            if self.step >= end or self._stopped or self.step % self.commit_every != 0:
                continue
            larger = self.world.grow()
            self._commit()
            self._futile_failures = 0
            self._is_untried, self._has_untried_ranks = False, larger is not None
            if larger is not None:
                self._move_to(larger)
                return False
        return True

    def _move_to(self, successor: Communicator) -> None:
        if successor.size != self.world.size:
            self._futile_failures = 0
        self.world._become(successor)

    def _commit(self) -> None:
        parts = {name: getattr(self, name) for name in self._names}
        saved = {name: part.state_dict() if saves_itself(part) else part for name, part in parts.items()}
        file = io.BytesIO()
        self._pickler(file, pickle.HIGHEST_PROTOCOL).dump(saved)
        self._committed = file.getvalue()
        self._committed_step = (self.step, self._stopped)

    def _synchronize(self, end: int) -> None:
        """Gives every rank the newest commit, and loads it."""
        self.ticket = self.world.open()
        digest = hashlib.sha256(self._committed).digest()
        own = _Summary(*self._committed_step, len(self._committed), digest, end, self.commit_every)
        summaries = self.world.allgather_object(own)
        newest = max(summaries, key=lambda each: (each.step, each.stopped))
        if newest.step < 0:
            self._leave(
                Code.PEER_LOST, "every rank that had the job's state was lost before a newcomer had received it"
            )
        if newest.end != end:
            self._leave(
                Code.INVALID_ARGUMENT,
                f"this rank would run until step {end}, and the job runs until step {newest.end}\n"
                "A program that takes newcomers calls run once, with the same end on all ranks.",
            )
        if newest.commit_every != self.commit_every:
            self._leave(
                Code.INVALID_ARGUMENT,
                f"commit_every is {self.commit_every} on this rank, and {newest.commit_every} in the job",
            )
        if any(each != newest for each in summaries):
            self._receive(newest, root=summaries.index(newest))
        self._load(pickle.loads(self._committed))
        self.step, self._stopped = self._committed_step
        if self.on_change is not None:
            self.on_change()

    def _receive(self, newest: _Summary, root: int) -> None:
        received = self._committed if self.world.rank == root else bytearray(newest.length)
        self.world.broadcast(received, root)
        if self.world.rank != root and hashlib.sha256(received).digest() != newest.digest:
            self._leave(Code.TRANSPORT, f"the state from rank {root} has arrived damaged")
        self._committed, self._committed_step, self._has_state = received, (newest.step, newest.stopped), True

    def _load(self, saved: dict[str, Any]) -> None:
        if sorted(saved) != sorted(self._names):
            self._leave(
                Code.MISMATCH, f"this rank's state has the parts {self._names}, and the job's has {list(saved)}"
            )
        unused = set(self._given)
        for name, value in saved.items():
            part = getattr(self, name)
            if saves_itself(part):
                part.load_state_dict(value)
            else:
                setattr(self, name, restored(part, value, unused))

    def _leave(self, code: Code, cause: str) -> NoReturn:
        self._must_leave = True
        raise Error(f"rondo: {cause}", code)

    def _can_recover_from(self, problem: Error) -> bool:
        """A mistake of the program's would only recur. But a mismatch with untried newcomers is theirs."""
        self._futile_failures += 1
        is_newcomers_mistake = problem.code == Code.MISMATCH and self._has_untried_ranks and not self._is_untried
        is_mistake = problem.code in (Code.MISMATCH, Code.INVALID_ARGUMENT) and not is_newcomers_mistake
        return not self._must_leave and not is_mistake and self._futile_failures <= _MAX_FUTILE_FAILURES

    def _fail_world_or_leave(self, problem: Error) -> None:
        """The error may be a smaller communicator's, which the others know nothing of, and whose numbering differs.

        So only the failure of `world` shows whether this rank is at fault. One that was only late may go on.
        """
        try:
            self.world.check()
        except Error as failure:
            if failure.ranks == (self.world.rank,) and failure.code != Code.TIMEOUT:
                raise
        else:
            self.world.abort(str(problem).removeprefix("rondo: "))


def _asks_to_stop(result: Any) -> bool:  # noqa: ANN401
    """False and 0 do, also as an array or a tensor with no dimensions. A loss does not, whatever its value."""
    value = result.item() if getattr(result, "shape", None) == () else result
    return isinstance(value, int) and not value
