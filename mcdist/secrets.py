"""The keys that a URI may hold, and text without them."""

import re

# The secret runs to the last @ before the next URI, since it may itself hold a / or an @.
LOGIN = re.compile(r"(?P<scheme>\w\w:/+)(?P<user>[^\s/@:?]*):(?P<secret>(?:(?!://).)*)@")
SECRET_PARAMETER = re.compile(
    r"""
    (?P<name> [?&] [\w.-]* (?:sig|signature|secret|token|password|key|key_?id|credentials?) = )
    (?P<secret> \$\{[^}]*\} | (?: (?!,\w+://) [^&\s'"\])}] )+ )
    """,
    re.IGNORECASE | re.VERBOSE,
)


def without_secrets(text: str) -> str:
    """A URI, or any text with URIs in it, as it may be shown or stored."""
    if ":/" not in text:
        return text
    text = LOGIN.sub(r"\g<scheme>", text)
    return SECRET_PARAMETER.sub(r"\g<name>***", text)
