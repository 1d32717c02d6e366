"""Faults that a user can cure. Each message names the file, the cause and the remedy."""


class VicinityError(Exception):
    """Shown to the user as it stands, without a traceback."""


class SlideError(VicinityError):
    """A slide cannot be opened or read."""


class DamagedPixelsError(SlideError):
    """The file is there and whole, but some of its pixels cannot be decoded."""


class MissingResolutionError(SlideError):
    """Nobody has stated a plausible µm/px for a slide."""


class ModelError(VicinityError):
    """A model file cannot be used."""


class DeviceError(VicinityError):
    """The requested device cannot run the network."""


class AnnotationFileError(VicinityError):
    """An annotation file cannot be read."""


class StoreError(VicinityError):
    """The annotation store or the slide memory cannot be read or written."""


class DamagedStoreError(StoreError):
    """The annotation store holds nonsense, or is no longer the file that was opened."""


class DamagedCacheError(StoreError):
    """A slide's memory held nonsense, and has been removed."""


class OutputError(VicinityError):
    """A result cannot be written."""


class DesktopError(VicinityError):
    """The window cannot open on this system."""


class TrainingDataError(VicinityError):
    """A training set cannot be used."""


class Cancelled(Exception):  # noqa: N818 - a request, not a fault
    """Long work stopped because its cancel token was set."""
