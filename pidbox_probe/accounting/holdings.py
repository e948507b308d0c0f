"""The former home of these names."""

from .figures import QueueFigures as Figures
from .imbalances import Imbalance
from .work import Work

__all__ = ["Figures", "Imbalance", "Work"]
