"""What the hosts' caches have yet to send to their buckets."""

import msgspec

from acc_jupyter.errors import AccError
from acc_jupyter.protocol import messages as m
from acc_jupyter.remote.hub.fleet import Fleet, named


async def backlog(fleet: Fleet, query: m.Drain) -> m.Backlog:
    answers = await fleet.ask(fleet.members, query, query.patience_s)
    if silent := [member for member, answer in answers.items() if isinstance(answer, AccError)]:
        lost = await fleet.absent(silent)  # the rest were only reconnecting, or are slow
        answers |= await fleet.ask([member for member in silent if member not in lost], query, query.patience_s)
    total = m.Backlog()
    for member, answer in answers.items():
        if isinstance(answer, AccError):
            answer = [m.Backlog(losses=[f"What it had yet to upload is not known. {answer.cause}"])]
        where = f"On {named([member])}: " * (len(answers) > 1)
        for each in msgspec.convert(answer, list[m.Backlog], from_attributes=True):
            total.files, total.size = total.files + each.files, total.size + each.size
            total.losses += [where + loss for loss in each.losses]
    return total
