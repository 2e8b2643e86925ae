"""Model files: data and choices in a zip archive, with no pickle. docs/model-files.md describes the format.

archive   `save` and `load`: the container, its version and its limits
values    Python values as JSON and arrays
types     the table of type names; each estimator says for itself what is stored of it
"""

from vicinal.storage.archive import ModelFileError, load, save

__all__ = ["ModelFileError", "load", "save"]
