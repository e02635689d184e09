"""Decides which replica owns which partition. The group's leader runs this in each rebalance.

Usually kafka-python's cooperative assignor decides alone. But where the input goes through the router:

- The partitions of the routed topic, which are learned from, are shared out as usual.
- All partitions of the input and of the references go to one replica, the router. Kafka keeps no order between
  partitions, and only a replica that reads all of them can put their events in order.
- The router stays where it is if it can, and no partition has two owners at a time.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any


def with_one_router(sticky: Any, routed_topic: str) -> Any:
    """Return a subclass of `sticky`, the client's cooperative assignor, that keeps the rules above.

    It keeps the protocol name of `sticky`, so that replicas of any release can join one group.
    """

    def assign(assignor: Any, cluster: Any, members: list[Any]) -> Any:
        if not any(routed_topic in member.metadata.topics for member in members):
            return sticky.assign(assignor, cluster, members)
        shares = sticky.assign(assignor, cluster, [_narrowed(member, routed_topic) for member in members])

        # A replica that has yet to notice a new topic subscribes to fewer, and is about to join again.
        widest_subscription = max((member.metadata.topics for member in members), key=len)
        source_topics = set(widest_subscription) - {routed_topic}
        owned = {
            member.member_id: _partitions(member.metadata.owned_partitions or (), source_topics) for member in members
        }
        all_topics = source_topics | {routed_topic}
        candidates = (member.member_id for member in members if all_topics <= set(member.metadata.topics))
        router = max(candidates, key=lambda member_id: (len(owned[member_id]), member_id), default=None)
        if router is None:
            return shares

        # What another replica still owns is given up in this rebalance, and handed over in the next.
        owned_by_others = set().union(*(partitions for member_id, partitions in owned.items() if member_id != router))
        share = list(shares[router].assigned_partitions)
        for topic in sorted(source_topics):
            numbers = cluster.partitions_for_topic(topic) or ()
            share.append((topic, sorted(number for number in numbers if (topic, number) not in owned_by_others)))
        assignment_class = type(shares[router])
        shares[router] = assignment_class(assignor.version, share, b"")
        return shares

    return type("Assignor", (sticky,), {"assign": assign})


def _partitions(entries: Iterable[Any], topics: set[str]) -> set[tuple[str, int]]:
    """Return the topic and number of each partition that the client's entries list for one of these topics."""
    return {(entry.topic, number) for entry in entries if entry.topic in topics for number in entry.partitions}


def _narrowed(member: Any, topic: str) -> Any:
    """Return a stand-in for a member that subscribes to no other topic than this, and owns nothing else."""
    known = member.metadata
    metadata = SimpleNamespace(
        topics=[name for name in known.topics if name == topic],
        owned_partitions=[entry for entry in known.owned_partitions or () if entry.topic == topic],
        generation_id=known.generation_id,
    )
    return SimpleNamespace(member_id=member.member_id, metadata=metadata)
