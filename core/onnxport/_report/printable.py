"""Makes text from model files safe to print."""


def printable(text: str) -> str:
    """Names come from model files, and must not drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
