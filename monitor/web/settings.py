"""The `[web]` table."""

from ipaddress import ip_address
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import SecretStr, field_validator, model_validator

from monitor.address import DEFAULT_LISTEN, local_url, split_address
from rules.settings import Name, Settings

SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class TokenSettings(Settings):
    """One way in. Its name is what the operation log and acknowledgements record."""

    token: SecretStr
    role: Literal["read-only", "operator"] = "read-only"
    person: Name | None = None
    """Whose instances "mine" shows. Left out: the person with the token's name."""

    @field_validator("token")
    @classmethod
    def _hard_to_guess(cls, token: SecretStr) -> SecretStr:
        text = token.get_secret_value().strip()
        if len(text) < SHORTEST_TOKEN:
            raise ValueError(f"needs at least {SHORTEST_TOKEN} characters: make one with `openssl rand -hex 24`")
        if not (text.isascii() and text.isprintable()):
            raise ValueError("must be printable ASCII, to fit in an HTTP header")
        return SecretStr(text)


class WebSettings(Settings):
    listen: str = DEFAULT_LISTEN
    public_url: str | None = None
    """Where people reach the console, for the links in messages. Left out: the listening address."""
    tokens: dict[Name, TokenSettings] = {}  # noqa: RUF012 - pydantic copies it
    """With any token here, the console and the API ask for one."""

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        split_address(listen)
        return listen

    @field_validator("public_url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or set(url) & set("?#@ "):
            raise ValueError('must be a plain http or https address, such as "https://dawnwatch.example.com"')
        return url.rstrip("/")

    @model_validator(mode="after")
    def _closed_to_strangers(self) -> Self:
        if not self.tokens and (self.public_url or not is_loopback(self.host)):
            exposure = "a public_url" if self.public_url else f'listen = "{self.listen}"'
            raise ValueError(
                f"with {exposure} others can reach the console, so it needs a token: "
                'add [web.tokens.NAME] with token = "${CONSOLE_TOKEN}" and role = "operator" or "read-only"'
            )
        holders: dict[str, str] = {}
        for name, entry in self.tokens.items():
            if (other := holders.setdefault(entry.token.get_secret_value(), name)) != name:
                raise ValueError(f'tokens "{other}" and "{name}" are the same, so nobody could tell who acted')
        return self

    @property
    def host(self) -> str:
        return split_address(self.listen)[0]

    @property
    def port(self) -> int:
        return split_address(self.listen)[1]

    @property
    def local_url(self) -> str:
        return local_url(self.listen)

    @property
    def base_url(self) -> str:
        """What links in messages start with. It has no trailing slash."""
        return self.public_url or self.local_url
