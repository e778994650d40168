"""The data directory's secret, the cookies derived from it, and the owner's start-up tokens.

A reverse proxy's requests can be identical to a local browser's, so only a secret identifies the
owner. It is outside the database and the directories that a backup holds.
"""

import hmac
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal

from teaapp.accounts import hash_token
from teaapp.files.atomic import open_atomic

SECRET_FILE, SECRET_BYTES = "cookie.secret", 32


def load_secret(data_directory: Path) -> bytes:
    """Return the stored secret, after replacing a missing or truncated one."""
    path = data_directory / SECRET_FILE
    with suppress(FileNotFoundError):
        if len(secret := path.read_bytes()) == SECRET_BYTES:
            return secret
    with open_atomic(path, 0o600) as file:
        file.write(secret := secrets.token_bytes(SECRET_BYTES))
    return secret


class Credentials:
    """Derives cookies from `secret`, and holds this process's start-up tokens."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._is_reusable_by_token_hash: dict[str, bool] = {}

    def get_cookie_name(self, purpose: Literal["owner", "session", "device"]) -> str:
        """Return a name unique to the data directory, since all ports of a host share cookies."""
        return f"teaapp-{purpose}-{self.sign_text('cookie name')[:12]}"

    def sign_text(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), "sha256").hexdigest()

    def is_signature(self, signature: str, text: str) -> bool:
        return hmac.compare_digest(hash_token(signature), hash_token(self.sign_text(text)))

    def create_startup_token(self, *, reusable: bool) -> str:
        """Return a token that is valid until this process ends, or for one use."""
        token = secrets.token_hex(24)
        self._is_reusable_by_token_hash[hash_token(token)] = reusable
        return token

    def redeem_startup_token(self, token: str) -> bool:
        tokens, key = self._is_reusable_by_token_hash, hash_token(token)
        return tokens.get(key) or tokens.pop(key, None) is not None
