"""Names that every emitted language accepts."""

import re

_LONGEST = 200  # LLVM cuts a long name short, and with it the number that makes it unique.


def identifier(hint: str) -> str:
    """Hints may come from users, so nothing but letters, digits and underscores is kept."""
    return re.sub(r"\W|^(?=\d)", "_", hint[:_LONGEST], flags=re.ASCII)
