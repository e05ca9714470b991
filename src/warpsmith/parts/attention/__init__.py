"""The parts of attention. Queries, keys, values and results are all (position, element, head, batch)."""

from .dropout import Dropout
from .loaders import KeyLoader, QueryLoader, StatisticsLoader
from .results import Results
from .scheduler import AttentionScheduler, Sequences, Tiling, Work
from .scores import Scores, Scoring
from .softmax import OnlineSoftmax
from .streams import Streams
from .thread_loader import Copier, KeyCopier, KeyRing
from .turns import Turns

__all__ = [
    "AttentionScheduler", "Copier", "Dropout", "KeyCopier", "KeyLoader", "KeyRing", "OnlineSoftmax", "QueryLoader",
    "Results", "Scores", "Scoring", "Sequences", "StatisticsLoader", "Streams", "Tiling", "Turns", "Work",
]  # fmt: skip
