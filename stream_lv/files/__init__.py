"""Read and write recordings. Each format's library is imported when a file of that format is opened."""

from stream_lv.files.directories import find_inputs
from stream_lv.files.reading import read
from stream_lv.files.recording import Recording, get_context
from stream_lv.files.writing import write

__all__ = ["Recording", "find_inputs", "get_context", "read", "write"]
