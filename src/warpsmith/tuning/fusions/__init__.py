"""The fusions as workloads. All that is particular to one is in `references.py` and `peers.py`."""

from .workload import REQUESTS

__all__ = ["REQUESTS"]
