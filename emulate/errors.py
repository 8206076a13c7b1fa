"""The error and the warning that users meet."""


class InputError(ValueError):
    """A refusal of the user's input. The message names the cause and the remedy."""


class DataWarning(UserWarning):
    """Something in the user's data was left out, filled in or extrapolated."""
