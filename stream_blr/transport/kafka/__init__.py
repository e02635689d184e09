"""Kafka: the group, the restore and the transaction."""
