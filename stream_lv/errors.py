"""The errors that users see."""


class InputError(ValueError):
    """Bad input or usage. The message gives the cause and the remedy; commands exit with status 2."""


class LocalFaultError(InputError):
    """The input may be valid, but this machine cannot process it now, so a retry may succeed.

    Examples are a missing codec, a full disk and an I/O error.
    """
