"""How the members of torch's `reconfigure` meet. A handle holds a job id, and all join at the first handle's.

So they need no store, and no process that is not a member.
"""

import hashlib
import re
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from .. import Code, Error, Job
from ._jobs import SharedJob

_HANDLE = re.compile(r"rondo:\d+:(?P<id>rondo-[0-9a-f]+)")


def _refusal(reason: str) -> Error:
    """No message quotes a handle, since an id is a secret."""
    return Error(f"rondo: cannot reconfigure: {reason}", Code.INVALID_ARGUMENT)


@dataclass(frozen=True)
class Meeting:
    described: Job
    uuid: int
    digest: int  # of the handles
    timeout: timedelta

    def join(self) -> SharedJob:
        try:
            job = SharedJob(self.described, list(range(self.described.size)), self.timeout)
        except Error as problem:
            advice = (
                "This was reconfigure, whose members must give the same handles, and meet at the first one's process."
            )
            raise Error(f"{problem}\n{advice}", problem.code, problem.ranks) from None
        job.common_tag, job.has_torchs_store = "reconfigured", False
        try:
            self._compare(job.world.allgather(np.array([self.uuid, self.digest], np.int64)).reshape(-1, 2).tolist())
        except BaseException:
            job.leave()
            raise
        return job

    @staticmethod
    def _compare(given: list[list[int]]) -> None:
        """One id serves many meetings, so a rank that is late for an earlier one could otherwise join this one."""
        first_uuid, first_digest = given[0]
        for rank, (uuid, digest) in enumerate(given):
            if (uuid, digest) != (first_uuid, first_digest):
                what = f"the uuids {first_uuid} and {uuid}" if uuid != first_uuid else "different handles"
                raise Error(f"rondo: ranks 0 and {rank} gave {what} to reconfigure", Code.MISMATCH, [0, rank])


class Rendezvous:
    """One group's handle, which stays the same for as long as the group lasts."""

    def __init__(self, rank: int) -> None:
        self.handle = f"rondo:{rank:07}:{Job.make_id()}"  # the rank comes first, so that a set is sorted by it
        self._used_uuids: set[int] = set()
        self._latest_led: Job | None = None  # keeps the id's port reserved

    def prepare(self, uuid: int, handles: list[str] | set[str], timeout: timedelta) -> Meeting:
        """Checks the arguments, while the group still has its present members."""
        ordered = sorted(handles) if isinstance(handles, set) else handles
        ids = []
        for position, handle in enumerate(ordered):
            if (parts := _HANDLE.fullmatch(handle)) is None:
                raise _refusal(f"handle {position} is not one that a process group on rondo gave")
            ids.append(parts["id"])
        if len(set(ordered)) != len(ordered):
            raise _refusal("a handle is listed twice")
        if self.handle not in ordered:
            raise _refusal(f"this group's own handle is not among the {len(ordered)} given")
        if uuid in self._used_uuids:
            raise _refusal(f"this group has used the uuid {uuid} before, and each call needs a new one")
        if timeout <= timedelta(0):
            raise _refusal(f"the timeout must be positive, and is {timeout.total_seconds()} s")
        described = Job.from_id(ids[0], ordered.index(self.handle), len(ordered))
        self._used_uuids.add(uuid)
        if described.rank == 0:
            self._latest_led = described
        digest = int.from_bytes(hashlib.sha256(" ".join(ordered).encode()).digest()[:7], "big")
        return Meeting(described, uuid, digest, timeout)
