import re
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from rules.model import Status
from tests.support.console import HOSTILE, NOW, OPERATOR

pytestmark = pytest.mark.browser

QUIET = [f"--disable-{what}" for what in ("gpu", "quic", "background-networking", "component-update", "sync")]
WIDTHS = {"phone": 375, "desktop": 1280}
on_both = pytest.mark.parametrize("page", WIDTHS, indirect=True)
expect.set_options(timeout=20_000)


@pytest.fixture
async def page(request):
    """Fails the test if anything reaches the browser's console, but for the errors in `page.tolerated`."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*QUIET, "--no-first-run"]
        )
        page = await browser.new_page(viewport={"width": WIDTHS[getattr(request, "param", "desktop")], "height": 740})
        complaints, page.tolerated = [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        yield page
        await browser.close()
    assert [text for text in complaints if not any(part in text for part in page.tolerated)] == []


@on_both
async def test_a_messages_link_shows_the_cause_on_the_first_screen_and_acknowledges(console, receiver, page):
    await page.goto(next(message["ack_url"] for message in receiver.messages if message["state"] == "firing"))
    await expect(page.get_by_role("heading", level=1)).to_contain_text("finance/daily is at risk")
    await expect(page.get_by_text("raw.extract failed at 02:45")).to_be_in_viewport()
    await expect(page.get_by_text("the disk is full")).to_be_in_viewport()
    assert (await console.alert("finance/daily", "finance/daily"))["state"] == "firing"

    await page.get_by_role("button", name="Acknowledge").click()
    await expect(page.get_by_role("status")).to_contain_text("No more reminders")
    assert (await console.alert("finance/daily", "finance/daily"))["state"] == "acknowledged"

    await page.get_by_role("link", name="Key path").click()
    await page.get_by_role("link", name="raw.extract", exact=True).click()
    await expect(page.locator("[aria-current=step]")).to_contain_text("Execution")


@on_both
async def test_an_operator_signs_in_filters_instances_and_reruns_one(locked_console, page):
    await page.goto(f"{locked_console.url}/login?then=instances")
    await page.get_by_label("Token").fill(OPERATOR)
    await page.keyboard.press("Enter")

    await page.get_by_role("link", name="Failed", exact=True).click()
    await expect(page.locator("tbody .name")).to_have_text(["raw.extract", HOSTILE])
    await page.keyboard.press("/")
    await page.keyboard.type("extract\n")
    await expect(page.locator("tbody .name")).to_have_text(["raw.extract"])

    await page.get_by_text("More filters").click()
    await page.get_by_label("Nodes, one a line").fill("raw.extract\nraw.extrakt")
    await page.get_by_role("button", name="Filter").click()
    await expect(page.get_by_role("status")).to_have_text("There is no node called raw.extrakt.")

    await page.get_by_role("checkbox", name="Tick all").check()
    await page.get_by_role("button", name="Apply to ticked").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Rerun: 1 instance?")
    assert locked_console.stage.acts == []
    await page.get_by_role("button", name="Rerun").click()
    await expect(page.get_by_text("By lead")).to_be_visible()
    assert locked_console.stage.acts == [("rerun", "raw.extract", "")]


@on_both
async def test_a_graph_expands_both_ways_and_folds_again_by_keyboard(console, page):
    await page.goto(f"{console.url}/instance?node=dw.clean")
    boxes = page.locator(".graph g")
    await expect(boxes).to_have_count(3)
    await page.get_by_label("Show what is below dw.orders").click()
    await expect(boxes.last).to_contain_text("finance.report")
    await page.reload()
    await expect(boxes).to_have_count(4)

    await page.goto(f"{console.url}/instance?node=dw.orders")
    await page.get_by_label("Show what is above dw.clean").press("Enter")
    await expect(boxes.first).to_contain_text("raw.extract: Failed, 2 open alerts")
    await page.keyboard.press("Enter")
    await expect(boxes).to_have_count(3)


@on_both
async def test_no_page_is_wider_than_the_screen(console, page):
    console.stage.report("a_long_name_" * 20, NOW - 9, NOW, Status.FAILED, message="x" * 3000)
    await console.wait()
    long = await console.id_of("a_long*")
    alert = (await console.alert("failures", "a_long_name_" * 20))["id"]
    for path in (
        *("", "baselines", "baselines/finance%2Fdaily", "alerts", f"alerts/{alert}", "instances", f"instances/{long}"),
        *(f"preview?action=rerun&id={long}", "rules", "on-call", "automations", "operations", "login"),
    ):
        await page.goto(f"{console.url}/{path}")
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


async def test_an_alert_is_silenced_and_acknowledged_from_its_page(console, page):
    await page.goto(f"{console.url}/alerts/{(await console.alert('failures', 'raw.extract'))['id']}")
    await page.get_by_label("Reason").fill("on it")
    await page.get_by_role("button", name="Silence").click()
    await expect(page.get_by_text("Silenced until 04:00")).to_be_visible()
    await page.get_by_role("button", name="Acknowledge").click()
    await expect(page.get_by_text("Acknowledged by console")).to_have_count(2)


async def test_a_page_refreshes_itself_spares_what_is_typed_and_says_when_it_is_stale(console, page):
    await page.clock.install()
    await page.goto(f"{console.url}/instances?status=failed")
    console.stage.report("ops.hourly", NOW - 5, NOW, Status.FAILED, at=NOW)
    await console.wait()
    await page.clock.run_for(10_000)
    await expect(page.locator("tbody tr")).to_have_count(3)

    await page.get_by_role("searchbox").fill("half a na")
    await page.clock.fast_forward(40_000)
    await expect(page.get_by_role("alert")).to_contain_text("does not refresh while you type")
    await expect(page.get_by_role("searchbox")).to_have_value("half a na")

    page.tolerated.append("ERR_CONNECTION_REFUSED")
    await page.route("**/*", lambda route: route.abort("connectionrefused"))
    await page.clock.fast_forward(300_000)
    await expect(page.get_by_role("alert")).to_contain_text(re.compile(r"\d minutes old. Dawnwatch does not answer"))


async def test_the_theme_follows_the_system_until_it_is_switched(console, page):
    await page.emulate_media(color_scheme="dark")
    await page.goto(console.url)
    await expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    await page.get_by_label("Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(246, 246, 244)")


@on_both
async def test_a_long_log_opens_at_its_end(console, page):
    async def log_tail(target):
        return "\n".join(f"line {number} {'x' * 200}" for number in range(300)) + "\nthe disk is full"

    console.stage.log_tail = log_tail
    await page.goto(f"{console.url}/instances/{await console.id_of('raw.extract')}/log")
    await expect(page.get_by_role("heading", level=1)).to_have_text("raw.extract")
    log = await page.locator("pre").bounding_box()
    assert log["y"] < 0 < log["y"] + log["height"] <= page.viewport_size["height"]
    assert log["width"] < page.viewport_size["width"]
