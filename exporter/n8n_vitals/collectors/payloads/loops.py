"""Which nodes of a workflow lie on a loop."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

Links = Mapping[str, Sequence[str]]
"""For each node, the nodes that it leads to."""


def nodes_in_loops(links: Links) -> set[str]:
    """Those from which the links lead back to themselves. Each link is followed at most twice."""
    backwards = defaultdict(list)
    for name, targets in links.items():
        for target in targets:
            backwards[target].append(name)
    # Kosaraju's algorithm: in this order, each walk backwards covers one group whose nodes reach each other.
    seen: set[str] = set()
    found: set[str] = set()
    for name in reversed(list(_walk(links, links, set()))):
        group = list(_walk([name], backwards, seen))
        if len(group) > 1 or name in links.get(name, ()):
            found.update(group)
    return found


def _walk(starts: Iterable[str], links: Links, seen: set[str]) -> Iterator[str]:
    """Depth first, each node after those that it leads to. A long workflow would overflow a recursion."""
    path: list[tuple[str | None, Iterator[str]]] = [(None, iter(starts))]
    while path:
        name, targets = path[-1]
        target = next((target for target in targets if target not in seen), None)
        if target is not None:
            seen.add(target)
            path.append((target, iter(links.get(target, ()))))
            continue
        path.pop()
        if name is not None:
            yield name
