"""Routes a topic that is not keyed by sensor, so that each sensor is learned in order on one partition.

One replica, the router, reads all partitions of the input and the reference topic, and writes their events to the
routed topic. Every replica then learns from its own partitions of that topic.
"""
