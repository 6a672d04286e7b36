"""The key that makes commands on the daemon's own machine an operator: a file that only the daemon's user can read."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

KEY_FILE = "operator.key"


def read_key(data_folder: Path) -> str:
    """Empty if there is none, or if this user may not read it."""
    try:
        return (data_folder / KEY_FILE).read_text().strip()
    except OSError:
        return ""


def ensure_key(data_folder: Path) -> str:
    """The key, made if there is none yet. Raises OSError."""
    path = data_folder / KEY_FILE
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Linking a finished file lets two daemons that start together agree on one key.
        with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)
    return path.read_text().strip()
