"""Decides whether the hosts have launched the same computations, and so can be trusted with the next."""

import functools
from collections.abc import Collection, Mapping

from acc_jupyter.errors import OutOfStep
from acc_jupyter.protocol.messages import Ledger, Tally
from acc_jupyter.remote.hub.fleet import Fleet, Member, named
from acc_jupyter.remote.hub.journal import Journal
from acc_jupyter.units import counted, parse_hosts

ADVICE = "%acc_pull what you need from before it, look at one host with --hosts or %acc_debug, then %acc_restart."


@functools.cache
def _members_of(group: str) -> frozenset[int]:
    return frozenset(parse_hosts(group, 1 << 20))


def _tallies(ledgers: Mapping[Member, Ledger]) -> list[dict[Member, Tally]]:
    return [
        {
            member: ledger.get(group, Tally())
            for member, ledger in ledgers.items()
            if member.number in _members_of(group)
        }
        for group in {group for ledger in ledgers.values() for group in ledger}
    ]


def difference(ledgers: Mapping[Member, Ledger], finished: Collection[Member]) -> str:
    """How the hosts differ in a way that cannot mend itself, or nothing. One that still runs may catch up."""
    first = next(iter(ledgers.values()), None)
    if all(ledger == first for ledger in ledgers.values()):
        return ""
    for tallies in _tallies(ledgers):
        most = max(tally.count for tally in tallies.values())
        if short := [member for member, tally in tallies.items() if member in finished and tally.count < most]:
            ahead = [member for member, tally in tallies.items() if tally.count == most]
            extra = most - max(tallies[member].count for member in short)
            return f"{named(ahead)} launched {counted(extra, 'more joint computation')} than {named(short)}"
        if len(set(tallies.values())) > len({tally.count for tally in tallies.values()}):
            return f"{named(tallies)} launched different joint computations"
    return ""


def behind(ledgers: Mapping[Member, Ledger]) -> set[Member]:
    return {
        member
        for tallies in _tallies(ledgers)
        for most in [max(tally.count for tally in tallies.values())]
        for member, tally in tallies.items()
        if tally.count < most
    }


class StepCheck:
    def __init__(self, fleet: Fleet, journal: Journal) -> None:
        self._members, self._journal = fleet.members, journal

    def in_doubt(self) -> bool:
        """Settles an open question first, if every host has come to rest since."""
        state = self._journal.state
        if state.suspect and not state.out_of_step:
            self.judge(state.suspect, orderly=False)
        return bool(state.suspect)

    def judge(self, request: str, *, orderly: bool) -> None:
        """After a cell. `orderly` means that it ran to its end on every host."""
        state, members = self._journal.state, self._members
        if state.out_of_step or len(members) == 1:
            return
        at_rest = {member for member in members if member.state == "ready"}
        found = difference({member: member.status.ledger for member in members}, at_rest)
        if not orderly and not all(member.status.info and member.status.info.watched for member in members):
            found = found or "this version of JAX does not let its computations be counted"
        suspect = (state.suspect or request) if found or len(at_rest) < len(members) else ""
        if (suspect, found) != (state.suspect, state.out_of_step):
            state.suspect, state.out_of_step = suspect, found
            self._journal.save()

    def error(self) -> OutOfStep | None:
        if not (found := self._journal.state.out_of_step):
            return None
        return OutOfStep(
            f"A cell left the hosts out of step: {found}. Further results could be silently wrong.", ADVICE
        )

    def reset(self) -> None:
        self._journal.state.suspect = self._journal.state.out_of_step = ""
        self._journal.save()
