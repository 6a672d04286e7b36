"""How commands reach the running daemon."""

import getpass
import json
import os
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from monitor.errors import UnavailableError, UserError

USER_HEADER = "X-Dawnwatch-User"
_TIMEOUT = 60
_BAD_INPUT = {400, 404, 409, 413}


class Client:
    """Methods raise UserError for what the daemon finds wrong with a request, and UnavailableError for the rest."""

    def __init__(self, url: str, token: str = "", hint: str = "start it") -> None:
        """`hint` says what to do if nothing listens there."""
        self.url, self._token, self._hint = url.rstrip("/"), token, hint

    def get(self, path: str, **params: object) -> Any:
        """A parameter that is None is left out, and a list or tuple is repeated."""
        query = urlencode({name: value for name, value in params.items() if value is not None}, doseq=True)
        return json.loads(self.request("GET", f"{path}?{query}" if query else path))

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        return json.loads(self.request("POST", path, body))

    def delete(self, path: str) -> Any:
        return json.loads(self.request("DELETE", path))

    def request(self, method: str, path: str, body: Mapping[str, object] | None = None) -> bytes:
        """The answer as it came."""
        headers = {"Content-Type": "application/json", USER_HEADER: quote(_user())}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        try:
            address = urlsplit(self.url)
            connect = {"http": HTTPConnection, "https": HTTPSConnection}[address.scheme]
            connection = connect(address.hostname or "", address.port, timeout=_TIMEOUT)
        except KeyError, ValueError, HTTPException:
            raise UserError("DAWNWATCH_URL must be an address such as https://dawnwatch.example.com") from None
        try:
            connection.request(method, address.path + path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer: bytes = response.read()
        except ConnectionRefusedError:
            raise UnavailableError(f"no daemon is running at {self.url}: {self._hint}") from None
        except ValueError:
            raise UserError("DAWNWATCH_TOKEN must be printable ASCII on one line") from None
        except (OSError, HTTPException) as error:
            raise UnavailableError(f"the daemon at {self.url} did not answer: {error}") from None
        finally:
            connection.close()
        if response.status < 300 and response.headers.get_content_type() in ("application/json", "text/csv"):
            return answer
        raise self._refusal(response.status, answer)

    def _refusal(self, status: int, answer: bytes) -> UserError:
        try:
            cause = str(json.loads(answer)["error"])
        except ValueError, KeyError, TypeError:
            return UnavailableError(f"what answers at {self.url} (HTTP {status}) is not Dawnwatch")
        if status in (401, 403):
            cause += ". Run this as the daemon's own user, or set DAWNWATCH_TOKEN to a token of [web.tokens]"
        return UserError(cause) if status in _BAD_INPUT else UnavailableError(cause)


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return ""
