"""An order for functions that puts each beside those that it resembles."""

import heapq
from collections import defaultdict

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
