"""What reading a bad file raises."""


class UnreadableFileError(ValueError):
    """A file is damaged, is not of the expected kind, or is beyond the limits on size and nesting."""


class NewerFormatError(UnreadableFileError):
    """A file is in a format that only a later release reads."""


class ContentError(ValueError):
    """What is wrong with a file, found by code that does not know its name. `reading.opened` adds the name."""
