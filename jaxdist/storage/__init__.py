"""Models as files: a zip of NumPy arrays and a JSON header, with no pickle in it."""

from jaxdist.storage.archive import destination
from jaxdist.storage.models import Contents, load, read, save

__all__ = ["Contents", "destination", "load", "read", "save"]
