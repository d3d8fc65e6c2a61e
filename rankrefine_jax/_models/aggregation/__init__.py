"""Rank aggregation: from scores against anchors to ranks, and from ranks to one order."""
