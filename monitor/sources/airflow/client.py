"""HTTP to Airflow: which version it is, signing in, short retries, and errors in plain words."""

import asyncio
import json
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import aiohttp
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential
from yarl import URL

from monitor.sources.airflow.settings import AirflowSettings
from monitor.sources.base import SourceError, SourceRejectedError

Query = Mapping[str, Any] | None

SIDE_BY_SIDE = 4
RETRY_PAUSE = 0.2
_TOKEN_IS_FRESH = 10
_JSON = "application/json"


class UnreachableError(SourceError):
    """No whole answer came, or a proxy answered in Airflow's place."""


class AnswerError(SourceError):
    """Airflow answered this request with an error, or with something else than was asked for."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(text)
        self.status = status


class NotFoundError(AnswerError):
    """Airflow itself says so. A proxy's 404, as during a deployment, does not mean that anything was deleted."""


class ForbiddenError(AnswerError, SourceRejectedError):
    pass


async def each[T, R](work: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """Work on a few items at a time. The first error stops the rest, and is raised as it is."""
    results: dict[int, R] = {}
    todo = enumerate(items)

    async def worker() -> None:
        for position, item in todo:
            results[position] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(SIDE_BY_SIDE):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [results[position] for position in range(len(results))]


class Client:
    def __init__(self, settings: AirflowSettings, clock: Callable[[], float]) -> None:
        self._settings, self._clock = settings, clock
        self._session: aiohttp.ClientSession | None = None
        self._authorization = ""
        self._signed_in_at = 0.0
        self._signing_in = asyncio.Lock()
        self.major = 0
        self.knows_version = False
        self.server_time = 0.0  # on Airflow's clock, at its latest answer

    async def connect(self) -> None:
        settings = self._settings
        try:
            if self._session is None:
                trust = ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else True
                self._session = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(ssl=trust),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    timeout=aiohttp.ClientTimeout(settings.timeout),
                )
        except OSError as error:
            raise SourceRejectedError(f"cannot use ca_file {settings.ca_file}: {error.strerror}") from None
        if settings.token or settings.token_file:
            self._authorization = f"Bearer {self._ready_token()}"
        if not self.knows_version:
            major = await self._find_major()
            await self._sign_in(major)
            self.major, self.knows_version = major, True

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def get(self, path: str, **query: Any) -> Any:
        return await self.read("GET", path, query)

    async def read(self, method: str, path: str, query: Query = None, body: object = None) -> Any:
        """A request that changes nothing, so that it can be tried again."""
        return await self._retrying()(self.send, method, path, query, body)

    async def send(self, method: str, path: str, query: Query = None, body: object = None) -> Any:
        async with self.open(method, path, query, body) as response:
            return await self._decoded(response)

    @asynccontextmanager
    async def open(
        self, method: str, path: str, query: Query = None, body: object = None, accept: str = _JSON
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        path = f"/api/v{self.major - 1}{path}"
        for may_renew in (True, False):
            used = self._authorization
            async with self._exchange(method, path, query, body, accept) as response:
                # No token is 401, but an expired one is 403, like a missing permission.
                if may_renew and response.status in (401, 403) and await self._renewed(used):
                    continue
                await self._raise_for_status(response, f"{method} {path}")
                yield response
                return

    def _retrying(self) -> AsyncRetrying:
        return AsyncRetrying(
            retry=retry_if_exception_type(UnreachableError),
            stop=stop_after_attempt(3),
            wait=wait_exponential(RETRY_PAUSE),
            reraise=True,
        )

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, query: Query = None, body: object = None, accept: str = _JSON
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = self._settings.url
        if self._session is None:
            raise SourceError("the source is closed")
        headers = {"Accept": accept} | ({"Authorization": self._authorization} if self._authorization else {})
        address = URL(f"{URL(url)}{path}", encoded=True).with_query(query)
        try:
            async with self._session.request(
                method, address, json=body, headers=headers, allow_redirects=False
            ) as response:
                if response.status in (429, 502, 503, 504):
                    raise UnreachableError(f"Airflow at {url} is unavailable: HTTP {response.status}")
                date = parsedate_tz(response.headers.get("Date", ""))
                self.server_time = mktime_tz(date) if date else self._clock()
                yield response
        except TimeoutError:
            raise UnreachableError(f"Airflow at {url} did not answer within {self._settings.timeout:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise UnreachableError(f"cannot reach Airflow at {url}: {error}") from None
        except aiohttp.ClientError as error:
            # Some of these errors print the request's headers.
            raise UnreachableError(f"Airflow at {url} broke off its answer ({type(error).__name__})") from None

    async def _decoded(self, response: aiohttp.ClientResponse) -> Any:
        try:
            return json.loads(await response.read())  # not msgspec: Airflow 2 writes Infinity for an unlimited pool
        except ValueError:
            raise AnswerError(f"{self._settings.url} did not answer {response.url.path} with JSON") from None

    async def _raise_for_status(self, response: aiohttp.ClientResponse, request: str) -> None:
        status, url = response.status, self._settings.url
        if status < 300:
            return
        if status < 400:
            place = response.headers.get("Location", "").partition("?")[0]
            raise SourceRejectedError(f"{url} redirects to {place}: correct `url`, or give the `token` that it wants")
        if status in (401, 403):
            raise ForbiddenError(self._refusal(status, request), status)
        try:
            problem = json.loads(await response.read())
            detail = f": {str(problem['detail'] or problem['title'])[:200]}"
        except ValueError, KeyError, TypeError:
            detail = ""
        kind = NotFoundError if status == 404 and detail else AnswerError
        raise kind(f"Airflow answered {request} with HTTP {status}{detail}", status)

    def _refusal(self, status: int, request: str) -> str:
        settings = self._settings
        if not self._authorization:
            return f"Airflow at {settings.url} wants an account: set `username` and `password`, or `token`"
        if settings.username is None:
            return f"Airflow at {settings.url} refused the token for {request}: it has expired, or lacks the permission"
        if self.major == 2 and (status == 401 or request == "GET /api/v1/dags"):  # a wrong password can be 403
            return f"{self._wrong_password()}, or it may not read DAGs, or `[api] auth_backends` lacks basic_auth"
        return f'Airflow at {settings.url} does not let "{settings.username}" {request}'

    def _wrong_password(self) -> str:
        return f'Airflow at {self._settings.url} refused "{self._settings.username}": the name or password is wrong'

    async def _find_major(self) -> int:
        for major in (3, 2):
            try:
                answer: Any = await self._retrying()(self._ask, "GET", f"/api/v{major - 1}/version")
                version = str(answer["version"])
                numbers = tuple(int(number) for number in version.split(".")[:2])
            except ForbiddenError:
                if self._settings.username is None:
                    raise
                return major
            except AnswerError, KeyError, TypeError, ValueError:
                continue
            if numbers < (2, 11):
                raise SourceRejectedError(f"{self._settings.url} is Airflow {version}; 2.11 or later is needed")
            return major
        raise SourceError(
            f"{self._settings.url} is not Airflow's front page: it answers neither /api/v2/version nor /api/v1/version"
        )

    async def _ask(self, method: str, path: str, body: object = None) -> Any:
        async with self._exchange(method, path, body=body) as response:
            await self._raise_for_status(response, f"{method} {path}")
            return await self._decoded(response)

    def _ready_token(self) -> str:
        secret, file = self._settings.token, self._settings.token_file
        try:
            token = (file.read_text("utf-8-sig") if file else secret.get_secret_value() if secret else "").strip()
        except (OSError, ValueError) as error:
            raise SourceError(f"cannot read token_file {file}: {getattr(error, 'strerror', 'not text')}") from None
        if not (token and token.isascii() and token.isprintable()):
            raise SourceError(f"{f'token_file {file}' if file else '`token`'} must hold one token, on one line")
        return token

    async def _sign_in(self, major: int) -> None:
        name, secret = self._settings.username, self._settings.password
        if name is None or secret is None:
            return
        if major == 2:
            self._authorization = "Basic " + b64encode(f"{name}:{secret.get_secret_value()}".encode()).decode()
            return
        account = {"username": name, "password": secret.get_secret_value()}
        try:
            answer: Any = await self._retrying()(self._ask, "POST", "/auth/token", account)
            self._authorization, self._signed_in_at = f"Bearer {answer['access_token']}", self._clock()
        except AnswerError as error:
            if error.status in (400, 401, 403, 422):  # its own words may quote the password
                raise SourceRejectedError(self._wrong_password()) from None
            raise SourceError(f"Airflow gave no token (HTTP {error.status}): if it issues none, set `token`") from None
        except KeyError, TypeError:
            raise SourceError("Airflow's answer to /auth/token holds no token") from None

    async def _renewed(self, refused: str) -> bool:
        """Whether there is now another token than the one that was refused."""
        async with self._signing_in:
            is_old = abs(self._clock() - self._signed_in_at) > _TOKEN_IS_FRESH
            if self._authorization == refused and self.major == 3 and is_old:
                await self._sign_in(self.major)
            return self._authorization != refused
