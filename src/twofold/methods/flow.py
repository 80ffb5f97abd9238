"""The paths from a model's input to its outputs, read from the autograd graph."""

from collections.abc import Collection, Sequence

from torch.autograd.graph import Node

from twofold.private_torch import order_of


def ancestors(sinks: Sequence[Node | None]) -> dict[Node, list[Node]]:
    """The sinks and every operation that leads to one, each with the operations that it reads."""
    reads: dict[Node, list[Node]] = {}
    pending = [sink for sink in sinks if sink]
    while pending:
        node = pending.pop()
        if node not in reads:
            reads[node] = [parent for parent, _ in node.next_functions if parent is not None]
            pending += reads[node]
    return reads


class Flow:
    """The operations that lie between `source` and any of the `sinks`."""

    def __init__(self, source: Node | None, sinks: Sequence[Node | None]) -> None:
        reads = ancestors(sinks)
        self.parents: dict[Node, list[Node]] = {}
        """What each operation reads, in the order they ran."""
        for node in sorted(reads, key=order_of):
            parents = [parent for parent in reads[node] if parent in self.parents]
            if parents or node is source:
                self.parents[node] = parents
        self._order = list(self.parents)
        self._rank = {node: rank for rank, node in enumerate(self._order)}

        self.narrows: set[Node] = set()
        """The operations that every path goes through: nothing later reads from before them."""
        earliest_read = min((self._rank[sink] for sink in sinks if sink in self._rank), default=0)
        for node in reversed(self._order):
            if earliest_read >= self._rank[node]:
                self.narrows.add(node)
            earliest_read = min([earliest_read, *map(self._rank.__getitem__, self.parents[node])])

    def between(self, first: Node | None, last: Node | None) -> list[Node]:
        """The operations after `first`, up to and with `last`."""
        if first not in self._rank or last not in self._rank:
            return []
        return self._order[self._rank[first] + 1 : self._rank[last] + 1]

    def reached_from(
        self, first: Node | None, last: Node | None, walls: Collection[Node | None]
    ) -> set[Node | None]:
        """Up to `last`, what `first` reaches without going into a wall."""
        reached = {first}
        for node in self.between(first, last):
            if node not in walls and not reached.isdisjoint(self.parents[node]):
                reached.add(node)
        return reached

    def reaching(
        self, first: Node | None, last: Node | None, walls: Collection[Node | None]
    ) -> set[Node | None]:
        """After `first`, what reaches `last` with no wall in between."""
        reaching = {last}
        for node in reversed(self.between(first, last)):
            if node in reaching and node not in walls:
                reaching.update(self.parents[node])
        return reaching
