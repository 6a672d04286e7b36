import hashlib
import hmac
import json
import logging
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from pydantic import ValidationError

from notifiers.channels import KINDS
from notifiers.channels.base import DeliveryError, RefusedError, UnreachableError
from notifiers.channels.webhook import WebhookSettings
from notifiers.wording import payload
from tests.support.messages import ZONE, hostile_message, message
from tests.support.receivers import TOKEN, Receiver, closed_url


@pytest.fixture
async def hook():
    async with Receiver() as server:
        server.table = {"kind": "webhook", "url": server.url}
        yield server


async def test_it_posts_the_message_object_with_its_id_as_the_idempotency_key(hook, send):
    sent = message("a", "b")
    await send(hook.table, sent)
    assert hook.taken == [json.loads(payload(sent, WebhookSettings(url=hook.url), ZONE))]
    headers = hook.requests[0][0].headers
    assert (headers["Idempotency-Key"], headers["Content-Type"]) == (sent.id, "application/json")
    assert "X-Dawnwatch-Signature" not in headers


async def test_a_storm_arrives_whole_and_with_its_length(hook, send):
    subjects = [f"节点{n}" for n in range(12_345)]
    await send(hook.table, message(*subjects))
    request, raw = hook.requests[0]
    assert hook.subjects() == [subjects]
    assert (request.content_length, request.headers.get("Transfer-Encoding")) == (len(raw), None)
    assert len(raw) > 2**20


async def test_a_secret_signs_the_time_and_the_body(hook, send):
    await send(hook.table | {"secret": "s3cret", "headers": {"Authorization": "Bearer abc"}}, message())
    request, raw = hook.requests[0]
    signed = request.headers["X-Dawnwatch-Timestamp"].encode() + b"." + raw
    assert (
        request.headers["X-Dawnwatch-Signature"] == "sha256=" + hmac.new(b"s3cret", signed, hashlib.sha256).hexdigest()
    )
    assert request.headers["Authorization"] == "Bearer abc"


async def test_a_redirect_is_not_followed_nor_taken_for_a_delivery(hook, send):
    hook.script = [web.Response(status=302, headers={"Location": "/login"})]
    with pytest.raises(RefusedError, match="redirects"):
        await send(hook.table, message())
    assert len(hook.tried) == 1


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("1.5", 1.5), ("999999", 3600), ("soon", 0), ("-1", 0), ("nan", 0), (formatdate(0, usegmt=True), 0)],
)
async def test_retry_after_is_read_and_bounded(hook, send, header, seconds):
    hook.script = [web.Response(status=429, headers={"Retry-After": header})]
    with pytest.raises(UnreachableError) as caught:
        await send(hook.table, message())
    assert caught.value.retry_after == seconds


async def test_retry_after_may_be_a_date(hook, send):
    hook.script = [web.Response(status=503, headers={"Retry-After": formatdate(time.time() + 86400, usegmt=True)})]
    with pytest.raises(UnreachableError) as caught:
        await send(hook.table, message())
    assert caught.value.retry_after == 3600


async def test_a_receiver_that_hangs_is_given_up_on(hook, send):
    hook.script = ["hang"]
    with pytest.raises(DeliveryError, match="no answer within"):
        await send(hook.table | {"timeout": "0.05s"}, message())


async def test_a_receiver_that_is_down_is_named_as_such_without_its_address(send):
    with pytest.raises(UnreachableError, match=r"^cannot connect: refused$"):
        await send({"kind": "webhook", "url": closed_url()}, message())


async def test_a_reply_cannot_leak_even_a_short_path(hook, send):
    hook.script = [web.Response(status=404, text="Cannot POST /hook/k3y")]
    with pytest.raises(RefusedError, match=r"^HTTP 404: Cannot POST \*\*\*$"):
        await send(hook.table | {"url": hook.url.replace(TOKEN, "k3y")}, message())


async def test_a_reply_cannot_leak_a_header_or_a_password(hook, send):
    hook.script = [web.Response(status=401, text="no such token abc; no such password pw"), "ok"]
    url = hook.url.replace("//", "//me:pw@")
    with pytest.raises(RefusedError, match=r"token \*\*\*; no such password \*\*\*$"):
        await send(hook.table | {"url": url, "headers": {"X-Token": "Bearer abc"}}, message())


@pytest.mark.parametrize(
    "table",
    [
        *(
            {"url": url}
            for url in ("", f"hooks.test/{TOKEN}", f"ftp://h/{TOKEN}", f"http://h:x/{TOKEN}", f"http://h/ {TOKEN}")
        ),
        {"secret": " "},
        {"headers": {"A": f"{TOKEN}\nB: 1"}},
        {"headers": {"A B": TOKEN}},
        {"url": f"http://me:{TOKEN}@h/", "headers": {"authorization": TOKEN}},
    ],
)
def test_bad_settings_are_refused_without_quoting_them(table):
    with pytest.raises(ValidationError) as caught:
        WebhookSettings(**{"url": "http://h/"} | table)
    assert TOKEN not in str(caught.value)


async def test_in_the_log_a_name_cannot_forge_a_line(send, caplog):
    caplog.set_level(logging.INFO)
    await send({"kind": "log"}, hostile_message())
    first, *rest = caplog.messages[0].splitlines()
    assert first.startswith("[ops] firing: @all")
    assert rest
    assert all(line.startswith("    ") and not line.startswith("    Acknowledge") for line in rest)


def test_reading_a_config_imports_nothing_heavy():
    modules = ", ".join(place.partition(":")[0] for place in KINDS.values())
    script = f"import sys, {modules}; print({{'aiohttp', 'apprise', 'jinja2'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
