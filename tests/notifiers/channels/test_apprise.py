import asyncio
import email
import email.policy
import logging

import pytest
from aiosmtpd.smtp import SMTP, AuthResult
from pydantic import ValidationError

from notifiers.channels.apprise import AppriseSettings
from notifiers.channels.base import DeliveryError, Rate
from tests.support.messages import alert, hostile_message, huge_message, message
from tests.support.receivers import TOKEN, Receiver, closed_url

ACK = "https://dawnwatch.test/ack/abc234"


class Mailbox:
    def __init__(self):
        self.mails = []

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


@pytest.fixture
async def mailbox():
    box = Mailbox()

    def log_in(server, session, envelope, mechanism, given):
        return AuthResult(success=given.password == b"pw-1", handled=False)

    def smtp():
        return SMTP(box, hostname="mail.test", authenticator=log_in, auth_require_tls=False)

    async with await asyncio.get_running_loop().create_server(smtp, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        url = f"mailto://dw:pw-1@127.0.0.1:{port}?from=dawnwatch@example.com&to=ana@example.com"
        box.table = {"kind": "apprise", "method": "email", "url": url}
        yield box


@pytest.fixture
async def hook():
    async with Receiver() as server:
        server.table = {"kind": "apprise", "url": server.url.replace("http://", "json://")}
        yield server


@pytest.fixture
def twilio(monkeypatch):
    """What Apprise would POST to Twilio, whose address it fixes."""
    posted = []

    def post(url, data, **_):
        posted.append(data)
        return type("Response", (), {"status_code": 201, "content": b"{}"})

    monkeypatch.setattr("requests.post", post)
    return posted


TWILIO = f"twilio://AC{'a' * 32}:{'b' * 32}@15550000000/15551111111"


async def test_mail_reaches_a_real_smtp_server_in_chinese(mailbox, send):
    await send(mailbox.table | {"language": "zh"}, message("订单表", ack_url=ACK))
    ((recipients, mail),) = mailbox.mails
    assert (recipients, mail["Subject"]) == (["ana@example.com"], "订单表 运行失败")
    assert f"确认告警：{ACK}" in mail.get_body(("plain",)).get_content()


async def test_a_name_adds_no_header_and_no_html_to_a_mail(mailbox, send):
    await send(mailbox.table, message("a\r\nBcc: eve@example.com <img src=x>"))
    ((recipients, mail),) = mailbox.mails
    assert (recipients, mail["Bcc"]) == (["ana@example.com"], None)
    assert not any("<img" in part.get_content() for part in mail.walk() if part.get_content_type() == "text/html")


async def test_a_wrong_mail_password_is_told_and_not_shown(mailbox, send):
    with pytest.raises(DeliveryError) as caught:
        await send(mailbox.table | {"url": mailbox.table["url"].replace("pw-1", "pw-2")}, message())
    assert "Authentication credentials invalid" in str(caught.value)
    assert "pw-2" not in str(caught.value)


async def test_a_chat_gets_its_peoples_mentions_and_no_others(hook, send):
    await send(hook.table, hostile_message(people=("ana",)), {"ana": "@ana.lee"})
    (body,) = hook.taken
    assert (body["type"], body["message"].splitlines()[-1]) == ("failure", "@ana.lee")
    assert not [live for live in ("@all", "@everyone", "<!", "<@", "](") if live in body["title"] + body["message"]]


async def test_a_failure_leaves_no_secret_in_the_error_or_the_log(hook, send, caplog):
    caplog.set_level(logging.DEBUG)
    hook.script = [500]
    with pytest.raises(DeliveryError, match="500") as caught:
        await send(hook.table, message())
    assert TOKEN not in f"{caught.value} {caplog.text}"


async def test_a_service_that_is_down_is_told_without_its_address(send):
    with pytest.raises(DeliveryError, match="refused") as caught:
        await send({"kind": "apprise", "url": closed_url().replace("http://", "json://")}, message())
    assert TOKEN not in str(caught.value)


async def test_a_service_that_hangs_is_given_up_on(hook, send):
    hook.script = ["hang"]
    with pytest.raises(DeliveryError, match="no answer within"):
        await send(hook.table | {"timeout": "0.2s"}, message())
    await hook.until(lambda: hook.tried)


def test_a_url_that_apprise_does_not_understand_is_refused_with_the_config():
    for scheme in ("nosuch", "twilio"):
        with pytest.raises(ValidationError, match=f"is not one {scheme}:// URL that Apprise understands"):
            AppriseSettings(url=f"{scheme}://{TOKEN}")
    with pytest.raises(ValidationError, match="must be one Apprise URL"):
        AppriseSettings(url="ana@example.com")


async def test_a_text_message_fits_and_keeps_the_acknowledgement(twilio, send):
    table = {"kind": "apprise", "method": "sms", "url": TWILIO}
    await send(table, message(alert(log_url=f"https://af.test/{'x' * 200}"), ack_url=ACK))
    await send(table, huge_message(ack_url=ACK))
    usual, huge = (form["Body"] for form in twilio)
    assert usual.startswith("etl.load failed")
    assert usual.endswith(ACK)
    assert max(len(usual), len(huge)) <= 160


@pytest.mark.parametrize("template", [None, "{{ alerts[0].subject }}", "page\n{{ alerts[0].subject }}"])
async def test_a_call_reads_out_no_link_and_runs_no_twiml(twilio, send, template):
    table = {"kind": "apprise", "method": "phone", "url": f"{TWILIO}?method=call", "template": template}
    await send(table, message("<Response><Dial>1</Dial></Response>", ack_url=ACK))
    twiml = twilio[0]["Twiml"]
    assert twiml.startswith("<Response><Say>")
    assert "<Dial>" not in twiml
    assert ACK not in twiml


def test_teams_has_its_own_rate():
    assert AppriseSettings(url="workflows://host/id/signature").rates == (Rate(25, 300),)
