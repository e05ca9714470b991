"""The parts of attention. Queries, keys, values and results are all (position, element, head, batch)."""

from .loaders import KeyLoader, QueryLoader, StatisticsLoader
from .results import Results
from .scheduler import AttentionScheduler, Sequences, Tiling, Work
from .scores import Scores
from .softmax import OnlineSoftmax
from .thread_loader import KeyCopier

__all__ = [
    "AttentionScheduler", "KeyCopier", "KeyLoader", "OnlineSoftmax", "QueryLoader", "Results", "Scores", "Sequences",
    "StatisticsLoader", "Tiling", "Work",
]  # fmt: skip
