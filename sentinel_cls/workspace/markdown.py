"""Users' names in the Markdown that describes runs and models."""

import re

# An underscore within a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>&~|\n\r]|://|(?<![^\W_])_|_(?![^\W_])")


def escape(text: str) -> str:
    """As entities, since MLflow's renderer knows few backslash escapes."""
    return _MARKUP.sub(lambda found: "".join(f"&#{ord(c)};" for c in found[0]), text)
