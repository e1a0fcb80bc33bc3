"""damond beside its peers, on copies of the same workloads in one guest."""
