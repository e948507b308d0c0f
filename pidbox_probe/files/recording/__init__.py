"""Events to and from a file of JSON Lines. docs/recording.md describes the format."""

from ..outputs import check_free, new_file
from .options import RecordingOptions
from .reader import Reader
from .writer import Writer

__all__ = ["Reader", "RecordingOptions", "Writer", "check_free", "new_file"]
