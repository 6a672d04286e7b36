import asyncio
import json
import re
import threading
from html import unescape
from urllib.parse import urljoin

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from monitor.sources.base import SourceError
from monitor.views.context import Shared
from monitor.web import sampler
from monitor.web.api import ENDPOINTS
from rules.baseline import forecaster, history
from rules.model import DAY, HOUR, MINUTE, Edge, InstanceType, Status
from tests.support.console import CHAIN, CONFIG, MIDNIGHT, NOW, Console, serving
from tests.support.daemon import until


async def crawl(console):
    """Follows links from the first page: a few of each shape. Returns the pages by address."""
    pages, shapes, todo = {}, {}, [f"{console.url}/"]
    for address in todo:
        async with console.session.get(URL(address, encoded=True)) as response:
            pages[address] = page = await response.text()
        assert response.status == 200, (address, page)
        for link in re.findall(r'(?:href|src)="(\.[^"]*)"', page) if response.content_type == "text/html" else ():
            found = urljoin(address, unescape(link))
            url = URL(found)
            alike = shapes.setdefault((url.parts[1:2], len(url.parts), *sorted(url.query)[:2]), set())
            if found not in alike and len(alike) < (1 if url.query else 8):
                alike.add(found)
                todo.append(found)
    return pages


async def test_every_link_works_and_a_hostile_name_stays_text(console):
    pages = await crawl(console)
    html = [page for page in pages.values() if page.lstrip().startswith("<!doctype")]
    assert len(html) > 30
    assert any("=cmd|&lt;script&gt;" in page for page in html)
    for page in html:
        assert "<script>alert" not in page and "javascript:" not in page and "style=" not in page
        assert not re.search(r'(src|rel="stylesheet" href)="https?:', page)
        assert not re.search(r"\b(nan|inf|None)\b(?! (is|yet|in|of))", re.sub(r'href="[^"]*"', "", page))


async def test_every_page_has_something_to_say_with_an_empty_config(site, stage):
    async with serving(site, stage, "") as console:
        pages = await crawl(console)
        assert "No baselines yet" in pages[f"{console.url}/"]
        assert "No instances yet" in pages[f"{console.url}/instances"]
        assert "No shifts yet" in pages[f"{console.url}/on-call"]


async def test_every_page_answers_while_the_first_poll_hangs(site, stage):
    stage.poll = asyncio.Event().wait
    async with site.write(CONFIG).daemon(lambda: NOW, wait=False) as daemon, aiohttp.ClientSession() as session:
        await until(lambda: daemon.health.role == "evaluator")
        console = Console(site, daemon, stage, session)
        assert "Not read yet" in (await crawl(console))[f"{site.url}/"]
        assert (await console.ask("GET", "/healthz")).status == 503


async def test_a_page_ignores_what_a_chat_service_adds_to_its_link(console):
    assert "raw.extract" in await console.get("/alerts", utm_source="chat", request="1")


async def test_the_first_page_leads_with_the_worst_baseline_and_follows_it_to_its_end(console):
    view = await console.get("/api/overview")
    (outlook,) = view["baselines"]
    assert (outlook["status"], outlook["key"]["node"]) == ("at_risk", "raw.extract")
    assert [(it["primary"], it["secondary"], it["until"]) for it in view["on_call"]] == [
        ("ana", "bo", "2027-03-15T09:00:00Z")
    ]
    assert [it["state"] for it in view["health"]["sources"] + view["health"]["channels"]] == ["ok", "ok"]
    assert "<h1>1 baseline at risk</h1>" in await console.get("/")

    detail = await console.get("/api/baselines/finance%2Fdaily")
    assert [step["node"] for step in detail["baseline"]["steps"]] == list(CHAIN)
    assert [event["state"] for event in detail["events"]] == ["firing", "new"]

    for place, name in enumerate(CHAIN):
        console.stage.report(name, NOW + place * MINUTE, NOW + (place + 1) * MINUTE, Status.SUCCEEDED)
    await console.wait(5 * MINUTE)
    assert "<h1>Every baseline is in time</h1>" in await console.get("/")
    assert "56 min to spare" in await console.get("/baselines/finance%2Fdaily")
    events = (await console.get("/api/baselines/finance%2Fdaily"))["events"]
    assert sorted(event["state"] for event in events) == ["recovered", "resolved"]


async def test_a_baseline_names_a_failure_that_holds_it_from_off_its_key_path(console):
    stage = console.stage
    stage.changes.edges = [Edge("side.quick", "finance.report")]
    for at in (MIDNIGHT - days_ago * DAY for days_ago in range(1, 9)):
        stage.report("side.quick", at, at + MINUTE, Status.SUCCEEDED, at=at)
    stage.report("side.quick", NOW - MINUTE, NOW, Status.FAILED)
    stage.report("raw.extract", NOW)
    await console.wait(MINUTE)

    (outlook,) = (await console.get("/api/overview"))["baselines"]
    assert (outlook["key"]["node"], outlook["blocker"]["node"]) == ("raw.extract", "side.quick")
    for path in ("/", "/baselines/finance%2Fdaily"):
        assert "side.quick failed at 03:00" in await console.get(path)


async def test_landing_times_reach_further_back_than_the_forecast_keeps(site, stage, monkeypatch):
    monkeypatch.setattr(history, "depth_for", lambda nodes: 3)
    async with serving(site, stage) as console:
        await console.daemon.settle()
        assert len((await console.get("/api/baselines/finance%2Fdaily"))["baseline"]["landings"]) == 8


async def test_pages_say_when_a_source_is_stale(console):
    console.stage.error = SourceError("connection refused")
    await until(lambda: console.daemon.health.sources["main"].error)
    console.stage.now += 5 * MINUTE
    for path in ("/", "/instances", "/rules"):
        assert "source main is stale. It was last read 5 min ago: connection refused" in await console.get(path)


async def test_rules_say_what_they_match_and_how_often_they_paged(console):
    rules = {rule["name"]: rule for rule in await console.get("/api/rules")}
    assert list(rules) == ["finance/daily", "failures", "etl full", "scans", "sources"]
    assert [rules["failures"][key] for key in ("nodes", "pages_in_7_days", "open_alerts")] == [7, 1, 2]
    assert rules["finance/daily"]["examples"] == ["finance.report"]
    assert rules["etl full"]["condition"] == "Usage of any resource group stays above 90%"

    assert [it["name"] for it in await console.get("/api/rules", type="rule", search="FULL")] == ["etl full"]
    pages = [it["pages_in_7_days"] for it in await console.get("/api/rules", sort="pages", type=["rule", "scan"])]
    assert pages == [1, 1, 0]


async def test_an_automations_run_is_listed_beside_its_groups_usage_and_waiting_count(console):
    console.stage.report("ops.history", at=MIDNIGHT + HOUR, type=InstanceType.BACKFILL)
    await console.wait()
    assert await sampler.sample(console.daemon, Shared(), {}) == {"etl": 1}

    (run,) = (await console.get("/api/automations"))["runs"]
    assert [(it["node"], it["result"]) for it in run["targets"]] == [("ops.history", "would_terminate")]
    assert run["load"]["usage"] == [["2027-03-10T02:30:00Z", 25], ["2027-03-10T02:50:00Z", 100]]
    assert run["load"]["waiting"] == [["2027-03-10T03:00:00Z", 1]]
    assert "shed in etl (dry_run): 1 would_terminate" in (await console.run("automations")).output
    assert json.loads((await console.run("automations", "--json")).stdout)["id"] == run["id"]


async def test_metrics_are_what_prometheus_reads(console):
    families = text_string_to_metric_families(await console.get("/metrics"))
    values = {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}
    assert values["dawnwatch_tick_seconds_count",] > 0
    assert values["dawnwatch_source_lag_seconds", "main"] == 0
    assert values["dawnwatch_outbox_age_seconds", "ops"] == 0
    assert values["dawnwatch_deliveries_total", "ops", "delivered"] >= 1
    assert -HOUR - 5 * MINUTE < values["dawnwatch_baseline_slack_seconds", "finance/daily"] < -HOUR + 5 * MINUTE


async def test_the_description_covers_the_api_and_odd_values_never_break_it(console):
    description = await console.get("/api/openapi.json")
    assert sum(map(len, description["paths"].values())) == len(ENDPOINTS)
    assert set(re.findall(r'schemas/([^"]+)', json.dumps(description))) <= set(description["components"]["schemas"])

    for path, methods in description["paths"].items():
        for odd in ("\0", "-1", "9" * 30, "nan", "[é%*"):
            address = path.replace("{id}", "%00").replace("{name}", "%ff")
            for parameter in methods.get("get", {}).get("parameters", ()):
                required = {it["name"]: "raw.extract" for it in methods["get"]["parameters"] if it["required"]}
                response = await console.ask("GET", address, params=required | {parameter["name"]: odd})
                assert response.status in (200, 400, 404), (path, parameter["name"], odd, response.body)
        for body in (b"[]", b"{", b"\xff", b'{"alerts": "1"}', b'{"alerts": ["\\ud800"]}') if "post" in methods else ():
            assert (await console.ask("POST", path, console.key, data=body)).status == 400, (path, body)


async def test_diagnose_and_the_baseline_commands_reach_the_daemon(console):
    assert json.loads((await console.run("diagnose", "dw.orders", "--json")).stdout)["reason"] == "ancestors"
    assert "finance/daily" in (await console.run("baselines")).output
    assert "finance/daily" in (await console.run("what-if", "dw.clean", "--delay", "1h")).output
    assert (await console.get("/api/suggest", nodes="finance.*"))["cycles"] >= 7
    assert (await console.run("scan")).exit_code == 0


async def test_what_a_chat_service_adds_to_a_link_is_not_passed_on(console):
    page = await console.get("/instances", status="failed", utm_source="chat")
    assert 'action="./preview?status=failed"' in page and "utm_source" not in page


async def test_baselines_are_listed_worst_first_and_can_be_searched_and_filtered(site, stage):
    more = (
        f'[[baselines]]\nname = "{name}"\nnodes = ["dw.orders"]\ncommitted = "{committed}"\n'
        for name, committed in (("a loose one", "23:00"), ("a tight one", "06:00"))
    )
    async with serving(site, stage, CONFIG + "".join(more)) as console:

        async def names(**filters):
            return re.findall(r'class="name"[^>]*>([^<]+)', await console.get("/baselines", **filters))

        assert await names() == ["finance/daily", "a tight one", "a loose one"]
        assert await names(status="blocked", limit=1, page=2) == ["a loose one"]
        assert await names(search="TIGHT") == ["a tight one"]
        assert (await console.get("/api/outlooks", status="late"))["counts"] == {"at_risk": 1, "blocked": 2}


async def test_pages_answer_in_the_middle_of_a_tick_that_forecasts(console, monkeypatch):
    has_begun, may_end, look_ahead = threading.Event(), threading.Event(), forecaster.look_ahead

    def slowly(*arguments):
        has_begun.set()
        may_end.wait(60)
        return look_ahead(*arguments)

    monkeypatch.setattr(forecaster, "look_ahead", slowly)
    console.stage.report("raw.extract", NOW, NOW + MINUTE, Status.SUCCEEDED)
    console.stage.now += MINUTE
    await until(has_begun.is_set)
    ticks = console.daemon.health.ticks
    try:
        assert len(await crawl(console)) > 30
        assert console.daemon.health.ticks == ticks
    finally:
        may_end.set()
