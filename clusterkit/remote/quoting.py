"""Turn values into shell text, in one place."""

import shlex
from collections.abc import Mapping, Sequence

# Every login shell, tcsh and fish too, passes this on unharmed. `read` takes one line and leaves the rest of stdin.
BOOTSTRAP = ["sh", "-c", 'read -r s; eval "$s"']

quote = shlex.quote
join = shlex.join


def exports(env: Mapping[str, str]) -> str:
    return "".join(f"export {name}={quote(value)}\n" for name, value in env.items())


def in_new_shell(script: str, arguments: Sequence[str] = ()) -> str:
    """Return the text that runs a script as `sh -ec` would, but off the command line, which anyone can read."""
    whole = f"{join(['set', '--', *arguments])}\neval {quote(script)} </dev/null"
    return f"printf '%s\\n' {quote(whole)} | sh -e"


def first_line(script: str) -> bytes:
    """Return a whole script as the one line that BOOTSTRAP reads."""
    escaped = script.replace("\\", "\\\\").replace("\n", "\\n")
    return encode(f'eval "$(printf %b {quote(escaped)})"\n')


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
