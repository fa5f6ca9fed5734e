"""An order for functions that puts each beside those that it resembles."""

import heapq
from collections import defaultdict

from . import variables
from .binary import Function

# Functions are alike if they share runs of this many bytes, other than those that many have.
RUN = 6
COMMON = 60
# Being like a function counts for half as much after this many bytes.
HALF_LIFE = 8000
CANDIDATES = 200


def by_likeness(bodies: list[bytes]) -> list[int]:
    """An order in which each function is, of those left, the most like the last few."""
    runs = [sorted({body[at : at + RUN] for at in range(len(body) - RUN)}) for body in bodies]
    holders: dict[bytes, list[int]] = defaultdict(list)
    for function, own in enumerate(runs):
        for run in own:
            holders[run].append(function)

    left, order = dict.fromkeys(range(len(bodies))), []
    scores: dict[int, float] = {}
    while left:
        best = heapq.nlargest(CANDIDATES, scores, key=scores.__getitem__)
        chosen, *others = best or [next(iter(left))]
        del left[chosen]
        order.append(chosen)
        fading = 0.5 ** (len(bodies[chosen]) / HALF_LIFE)
        scores = defaultdict(float, {other: scores[other] * fading for other in others})
        for run in runs[chosen]:
            if len(holders[run]) < COMMON:
                for other in holders[run]:
                    if other in left:
                        # The share of its runs that it would find, the rare counting for more.
                        scores[other] += 1 / len(holders[run]) / len(runs[other])
    return order


def arranged(functions: dict[int, Function]) -> list[int]:
    """Renumbers the locals of one module's functions, and gives the order for their indices."""
    # Functions show their likeness only once their locals are numbered alike. When they are in
    # order, each can then take the numbers that its neighbours use.
    large = ((at, it) for at, it in functions.items() if len(it.locals) > variables.FEW_LOCALS)
    ranges = {index: variables.LiveRanges(function) for index, function in large}
    for each in ranges.values():
        each.renumber(precedents={})
    indices = list(functions)
    order = [indices[at] for at in by_likeness([it.encode() for it in functions.values()])]
    precedents: variables.Precedents = {}
    for index in order:
        if index in ranges:
            ranges[index].renumber(precedents)
    return order
