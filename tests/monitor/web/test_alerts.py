import json

from rules.model import DAY, HOUR, MINUTE, Status
from tests.support.console import CONFIG, NOW, serving


async def test_an_alert_gives_its_condition_its_cause_and_who_was_told(console):
    listed = (await console.get("/api/alerts"))["alerts"]
    assert listed[0]["kind"] == "at_risk"

    detail = await console.get(f"/api/alerts/{listed[0]['id']}")
    assert detail["condition"] == "Must be done by 04:00, with a margin of 30m"
    assert [(cause["node"], cause["reason"], cause["message"]) for cause in detail["alert"]["causes"]] == [
        ("raw.extract", "failed", "the disk is full")
    ]
    assert [(moment["text"], moment["result"]) for moment in detail["timeline"]] == [
        ("Opened", ""),
        ("Page to ana, by ops", "delivered"),
    ]
    assert (await console.get("/api/alerts", search="EXTRACT", kind="event_error"))["total"] == 1
    assert (await console.get("/api/alerts", search="%"))["total"] == 1
    assert (await console.get("/api/alerts", state="acknowledged"))["total"] == 0


async def test_a_link_needs_no_login_and_only_a_post_acknowledges_and_only_its_own_alerts(locked_console, receiver):
    console = locked_console
    console.stage.report("ops.hourly", NOW - 5, NOW, Status.FAILED, at=NOW, message="out of memory")
    await console.wait(1)
    link = receiver.messages[-1]["ack_url"]

    page = await console.ask("GET", link)
    assert page.status == 200 and "out of memory" in page.body and '<button id="acknowledge"' in page.body
    assert "raw.extract" not in page.body and "finance" not in page.body
    assert (await console.ask("HEAD", link)).status == 200
    assert (await console.alert("failures", "ops.hourly"))["state"] == "firing"

    pressed = await console.ask("POST", link, headers={"Origin": "https://chat.example"})
    assert pressed.status == 200 and "Acknowledged" in pressed.body
    assert (await console.alert("failures", "ops.hourly"))["acknowledged_by"] == "the link sent to ana"
    assert (await console.alert("failures", "raw.extract"))["state"] == "firing"
    assert (await console.ask("POST", link)).status == 200

    assert (await console.ask("POST", link[:-1])).status == 404
    console.stage.now += 4 * DAY
    assert (await console.ask("GET", link)).status == 410


async def test_ack_stops_reminders_and_names_who_did_it(console, receiver):
    alert = await console.alert("failures", "raw.extract")
    assert "Acknowledged 1." in (await console.run("ack", alert["id"])).output
    again = await console.run("ack", alert["id"], "--json")
    assert json.loads(again.output) == {"acknowledged": 0, "already": 1}

    await console.wait(31 * MINUTE)
    assert receiver.alerts("firing").count(("error_after_reruns", "raw.extract")) == 1
    assert receiver.alerts("firing").count(("event_error", "raw.extract")) == 2
    assert "(local)" in (await console.run("alerts", alert["id"])).output
    assert "Cause: raw.extract failed" in (await console.run("alerts")).output


async def test_a_silence_holds_an_alert_says_why_and_sends_it_when_ended(console, receiver):
    made = await console.run("silence", "--node", "ops.*", "--for", "2h", "--reason", "moving house", "--json")
    silence = json.loads(made.output)
    assert silence["until"] == "2027-03-10T05:00:00Z"
    console.stage.report("ops.hourly", NOW - 5, NOW, Status.FAILED, at=NOW)
    await console.wait(HOUR)

    alert = await console.alert("failures", "ops.hourly")
    assert (alert["state"], alert["sends"]) == ("silenced", 0)
    assert "Held: a silence covers it" in await console.get(f"/alerts/{alert['id']}")
    assert "moving house" in (await console.run("silence")).output

    assert (await console.run("silence", "--end", silence["id"])).exit_code == 0
    await console.wait()
    assert ("error_after_reruns", "ops.hourly") in receiver.alerts("firing")
    assert await console.get("/api/silences") == []


async def test_handling_that_would_come_to_nothing_or_to_everything_is_refused(console):
    for arguments, cause in (
        (["ack"], "name the alerts"),
        (["ack", "999"], 'no alert "999"'),
        (["ack", "--rule", "failure"], 'did you mean "failures"'),
        (["alerts", "--rule", "x", "--since", "soon"], "not a duration"),
        (["silence", "--for", "1h"], "name what to silence"),
        (["silence", "--rule", "failures"], "for how long"),
        (["silence", "--rule", "failures", "--for", "0s"], "longer than zero"),
        (["silence", "--node", "nope.*", "--for", "1h"], "matches nothing"),
        (["silence", "--end", "nope"], "no silence"),
    ):
        result = await console.run(*arguments)
        assert (result.exit_code, cause in result.output) == (2, True), result.output
    assert await console.get("/api/silences") == []


async def test_a_misspelt_rule_does_not_read_as_a_quiet_night(console):
    result = await console.run("alerts", "--rule", "failurs")
    assert (result.exit_code, 'did you mean "failures"' in result.output) == (2, True)


async def test_a_failure_that_endangers_many_baselines_is_listed_and_acknowledged_as_one(site, stage):
    more = (f'[[baselines]]\nname = "b{number}"\nnodes = ["dw.orders"]\ncommitted = "23:00"\n' for number in range(3))
    async with serving(site, stage, CONFIG + "".join(more)) as console:
        plain, grouped = [await console.get("/api/alerts", kind="event_error", grouped=it) for it in ("false", "true")]
        (entry,) = grouped["alerts"]
        assert (grouped["total"], grouped["entries"], plain["entries"]) == (4, 1, 4)
        assert sorted([entry["id"], *entry["alike"]]) == sorted(it["id"] for it in plain["alerts"])
        for path in ("/", "/alerts", f"/instances/{entry['instance']}"):
            assert (await console.get(path)).count("and 3 more like it") == 1

        await console.post("/api/acknowledgements", alerts=[entry["id"]])
        states = [
            (it["state"], len(it["alike"]))
            for it in (await console.get("/api/alerts", kind="event_error", grouped="true"))["alerts"]
        ]
        assert states == [("firing", 2), ("acknowledged", 0)]

        await console.ask("POST", "/acknowledgements", data={"alerts": "\r\n".join(entry["alike"])})
        assert (await console.get("/api/alerts", kind="event_error", state="acknowledged"))["total"] == 4


async def test_a_cause_is_told_once_with_its_line_breaks_and_a_way_to_rerun_it(console):
    console.stage.report("ops.hourly", NOW - 5, NOW, Status.FAILED, at=NOW, message="no such column\nHINT: a typo?")
    await console.wait(1)
    alert = await console.alert("failures", "ops.hourly")
    page = await console.get(f"/alerts/{alert['id']}")
    assert page.count("no such column") == page.count("no such column\nHINT") == 1
    assert f"preview?action=rerun&amp;id={alert['instance']}" in page
