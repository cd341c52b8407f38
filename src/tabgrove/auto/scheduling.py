"""Deciding which member a free group of cores trains next, and with how much of the time."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.fitting.jobs import Resources
from tabgrove.runtime import cluster
from tabgrove.runtime.threads import count_idle_cores, divide_cores

_CORES_PER_LARGE_BAG = 4  # that its steps keep busy
_LEAST_OF_EXPECTED = 0.6  # a later member is skipped if it would have less of the time it needs


class Experience(Protocol):
    """What the members so far tell about those that wait."""

    def most_promising(self, waiting: Sequence[Candidate]) -> Candidate: ...
    def expected_seconds(self, candidate: Candidate) -> float: ...
    def has_stalled(self) -> bool: ...


class MemberScheduler:
    """The cores are split into groups, each large enough for one member's folds side by side.

    Which group is free first depends on the clock. But a member's work depends only on its own
    pages of the ledger, so a replay needs to know which members had a turn, and not in what order.
    """

    def __init__(
        self, portfolio: Portfolio, resources: Resources, n_folds: int, experience: Experience
    ) -> None:
        self._first, self._later = list(portfolio.first), list(portfolio.later)
        self._resources, self._experience, self._lock = resources, experience, threading.Lock()
        remote, is_timed = cluster.current(), resources.deadline.end < math.inf
        n_cores = remote.n_cores if remote else 1 + count_idle_cores()
        # Against the clock, further cores do more for the first members than for further ones.
        planned = portfolio.first if is_timed else portfolio.all
        most = sum(each.searched != "needs them" for each in planned)
        per_member = n_folds * (_CORES_PER_LARGE_BAG if portfolio.is_raced else 1)
        self.n_groups = (
            most if remote and not is_timed else min(max(1, n_cores // per_member), most)
        )
        if self.n_groups > 1:  # a group would stand idle while it waits for the search
            self._first.sort(key=lambda each: each.searched is not None)
        self._n_idle, self._is_timed = self.n_groups, is_timed
        self.not_needed: list[Candidate] = []  # those that had no turn as the blend had stalled

    def take_all(self, train: Callable[[Candidate, Resources], None]) -> None:
        def run_group(threads: int) -> None:
            try:
                while (turn := self._next()) is not None:
                    own = self._resources.part(turn[0].name, turn[1])
                    train(turn[0], replace(own, threads=threads))
            except BaseException:
                self._resources.deadline.cancel()  # or the others would train on to their end
                raise

        if self.n_groups > 1 and cluster.current() is None:
            divide_cores(run_group, self.n_groups)
        else:
            cluster.side_by_side(run_group, [self._resources.threads] * self.n_groups)

    def _next(self) -> tuple[Candidate, float] | None:
        with self._lock:
            self._n_idle = max(0, self._n_idle - 1)
            if self._first:
                candidate = self._first.pop(0)
                waiting = self._first[self._n_idle :]  # of which one seldom finds work to do
                still_waiting = sum(
                    x.claim or x.cost for x in waiting if x.searched != "needs them"
                )
                claim = candidate.claim or candidate.cost
                return candidate, claim / (claim + still_waiting / self.n_groups)
            while self._later:
                self._later.remove(candidate := self._most_promising())
                deadline = self._resources.deadline.branch(f"{candidate.name}-turn")
                needed = _LEAST_OF_EXPECTED * self._experience.expected_seconds(candidate)
                needed = max(needed, candidate.least_seconds)
                may_skip = self._is_timed and not candidate.has_new_inputs
                if deadline.settle(may_skip and self._experience.has_stalled()):
                    self.not_needed.append(candidate)
                elif not deadline.settle(deadline.earlier(needed).is_over):
                    return candidate, 1.0
                self._resources.monitor.expect(-1)
            return None

    def _most_promising(self) -> Candidate:
        deadline = self._resources.deadline
        has_choice = deadline.end < math.inf and not deadline.is_over
        return self._experience.most_promising(self._later) if has_choice else self._later[0]
