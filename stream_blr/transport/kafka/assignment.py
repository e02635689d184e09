"""Who owns what. Partitions that learn are shared out, and those that are routed all go to one replica.

Kafka keeps no order between partitions, and only a replica that reads all of them can restore it.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any


def _partitions(entries: Iterable[Any], topics: set[str]) -> set[tuple[str, int]]:
    return {(each.topic, number) for each in entries if each.topic in topics for number in each.partitions}


def _narrowed(member: Any, topic: str) -> Any:
    known = member.metadata
    metadata = SimpleNamespace(
        topics=[name for name in known.topics if name == topic],
        owned_partitions=[each for each in known.owned_partitions or () if each.topic == topic],
        generation_id=known.generation_id,
    )
    return SimpleNamespace(member_id=member.member_id, metadata=metadata)


def with_one_router(sticky: Any, routed_topic: str) -> Any:
    """Extends the client's cooperative assignor. Its name stays, so that replicas of any release can join."""

    def assign(assignor: Any, cluster: Any, members: list[Any]) -> Any:
        if not any(routed_topic in member.metadata.topics for member in members):
            return sticky.assign(assignor, cluster, members)
        shares = sticky.assign(assignor, cluster, [_narrowed(member, routed_topic) for member in members])
        # A replica that has yet to notice a new topic subscribes to fewer, and is about to join again.
        topics = set(max((member.metadata.topics for member in members), key=len)) - {routed_topic}
        owned = {member.member_id: _partitions(member.metadata.owned_partitions or (), topics) for member in members}
        able = (member.member_id for member in members if {*topics, routed_topic} <= set(member.metadata.topics))
        router = max(able, key=lambda member: (len(owned[member]), member), default=None)
        if router is not None:
            # What another still owns is given up in this round, and handed over in the next.
            taken = set().union(*(partitions for member, partitions in owned.items() if member != router))
            share = list(shares[router].assigned_partitions)
            for topic in sorted(topics):
                numbers = cluster.partitions_for_topic(topic) or ()
                share.append((topic, sorted(number for number in numbers if (topic, number) not in taken)))
            shares[router] = type(shares[router])(assignor.version, share, b"")
        return shares

    return type("Assignor", (sticky,), {"assign": assign})
