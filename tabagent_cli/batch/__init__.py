"""Computing a run's units: from a cache, on several cores, on a cluster, or as one shard of many."""
