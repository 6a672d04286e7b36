"""Telling a push source about a job, and keeping what could not be told."""

import hashlib
import http.client
import json
import os
import re
import time
import tomllib
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from platformdirs import user_state_path

from monitor.address import locate
from monitor.environment import expanded, variables_of
from monitor.errors import UserError

TIMEOUT = 3
MOST_KEPT = 1000
URL_VARIABLE, TOKEN_VARIABLE = "DAWNWATCH_PUSH_URL", "DAWNWATCH_PUSH_TOKEN"
_TYPED = ("scheduled_at", "run")  # the fields of a report that come from options


class Endpoint(NamedTuple):
    url: str
    token: str


class _UnsentError(Exception):
    """It may go through later."""


class _RefusedError(Exception):
    """It never will."""


def find_endpoint(url: str | None, config_path: Path, source: str | None) -> Endpoint:
    variables = variables_of(config_path, needs_secrets=False)
    url, token = url or variables.get(URL_VARIABLE), variables.get(TOKEN_VARIABLE, "")
    if not url:
        url, token = _from_config(config_path, source, token, variables)
    token = token.strip()
    if not token:
        raise UserError(f"{TOKEN_VARIABLE} is not set")
    if not token.isprintable():
        raise UserError("the token holds a control character")
    if not re.fullmatch(r"https?://[^/@\s]+/\S+", url):
        raise UserError("the push source's URL must look like http://HOST:8750/push/NAME")
    return Endpoint(url, token)


def _from_config(path: Path, source: str | None, token: str, variables: dict[str, str]) -> tuple[str, str]:
    """Only two values are read, so a job needs none of the daemon's other secrets, and no time to validate them."""
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        pushes = [
            item for item in config.get("sources", []) if item["kind"] == "push" and source in (None, item["name"])
        ]
        if len(pushes) != 1:
            lacking = f"it has no push source{f' named {source}' if source else ''}"
            raise UserError(f"{path}: {'it has several push sources: name one with --source' if pushes else lacking}")
        address = variables.get("DAWNWATCH_URL", "").rstrip("/") or locate(config, variables, path)[0]
        name = quote(expanded(pushes[0]["name"], variables, path), safe="")
        return f"{address}/push/{name}", token or expanded(pushes[0]["token"], variables, path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}: give --config, or set {URL_VARIABLE}") from None
    except ValueError, KeyError, TypeError, AttributeError:
        raise UserError(f"{path} is not a valid config: `dawnwatch check` says why") from None


class Reporter:
    """Its methods raise nothing: whatever goes wrong here, the job's own result stands."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._folder = user_state_path("dawnwatch") / "unsent" / hashlib.sha256(endpoint.url.encode()).hexdigest()[:16]

    def announce(self, attempt: dict[str, Any]) -> None:
        """A start is not kept, as the report of the end repeats it."""
        with suppress(_UnsentError, _RefusedError):
            self._send(attempt)
            self.flush()

    def report(self, attempt: dict[str, Any]) -> str:
        """What went wrong, if anything."""
        kept = self._keep(attempt)  # first, in case this process is killed while it waits for an answer
        problem = ""
        try:
            self._send(attempt)
        except _UnsentError as error:
            return f"{error}; the report is {f'kept in {self._folder}' if kept else 'lost: it could not be kept'}"
        except _RefusedError as error:
            problem = str(error)
        if kept:
            kept.unlink(missing_ok=True)
        return problem

    def flush(self) -> str:
        """What went wrong, if anything."""
        for path in sorted(self._folder.glob("*.json")):
            try:
                with suppress(_RefusedError, ValueError):
                    self._send(json.loads(path.read_bytes()))
                path.unlink()
            except OSError:  # another job is sending it
                continue
            except _UnsentError as error:
                return str(error)
        return ""

    def _keep(self, attempt: dict[str, Any]) -> Path | None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for oldest in sorted(self._folder.glob("*.json"))[: 1 - MOST_KEPT]:
                oldest.unlink(missing_ok=True)
            draft = self._folder / f"{time.time_ns()}-{os.getpid()}.draft"
            draft.write_text(json.dumps(attempt))
            return draft.rename(draft.with_suffix(".json"))
        except OSError:
            return None

    def _send(self, attempt: dict[str, Any]) -> None:
        """A mistyped option must not hide a failure, so a report that is refused goes again without them."""
        try:
            self._post(attempt)
        except _RefusedError as error:
            if not any(map(attempt.get, _TYPED)):
                raise
            self._post(attempt | dict.fromkeys(_TYPED))
            raise _RefusedError(f"{error}; it was reported without --scheduled-at and --run") from None

    def _post(self, attempt: dict[str, Any]) -> None:
        url, token = self._endpoint
        headers = {"Authorization": b"Bearer " + token.encode(errors="replace"), "Content-Type": b"application/json"}
        try:
            parts = urlsplit(url)
            connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
            with closing(connect(parts.netloc, timeout=TIMEOUT)) as connection:
                connection.request("POST", parts.path, json.dumps({"attempts": [attempt]}).encode(), headers)
                response = connection.getresponse()
                answer = " ".join(response.read(500).decode(errors="replace").split())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise _UnsentError(f"{url} did not answer ({error})") from None
        if response.status != 200:
            raise (_RefusedError if response.status in (400, 413) else _UnsentError)(
                f"{url} answered {response.status}: {answer}"
            )
