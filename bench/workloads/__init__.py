"""The programs that the benchmarks time."""

from bench.workloads import everyday, fields, loops

BY_NAME = {w.name: w for module in (everyday, fields, loops) for w in module.WORKLOADS}
