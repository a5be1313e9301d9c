import asyncio
import json
import shutil
import sqlite3
import time
from contextlib import closing
from unittest.mock import patch

import pytest
from playwright.sync_api import sync_playwright

from scheduler.daemon.storage import history, summaries
from scheduler.launch import launch, write_settings
from scheduler.reports.period import records
from scheduler.reports.period.summary import summarise
from scheduler.settings import load_settings
from tests.support import past
from tests.support.daemons import ONE, chat, command, failure, fake_settings, noul
from tests.support.programs import program
from tests.support.prose import prose

HOURS = 4
UNTIL_S = 1_800_000_000  # the start of a strained hour, and of a slot
ODD_NAME = r"_<b>$\x$</b>"


@pytest.fixture(scope="module")
def long_past(module_folder):
    past.write_past(module_folder / "state", HOURS, UNTIL_S)
    return module_folder / "state"


def report_of(folder, hours=HOURS, until_s=UNTIL_S):
    settings = load_settings(fake_settings(folder))
    return summarise(records.read(settings.state_dir, until_s - hours * 3600, until_s), settings)


def database(folder):
    return closing(sqlite3.connect(folder / "state" / history.FILE_NAME, isolation_level=None))


def rows(folder, table):
    with database(folder) as connection:
        return connection.execute(f"SELECT * FROM {table}").fetchall()


def as_version_1(long_past, folder):
    (folder / "state").mkdir()
    with database(folder) as connection:
        connection.executescript(f"{history.MIGRATIONS[0]}; PRAGMA user_version=1")
        connection.execute("ATTACH ? AS new", [str(long_past / history.FILE_NAME)])
        for table in ("costs", "events", "samples"):
            connection.execute(f"INSERT INTO {table} SELECT * FROM new.{table}")


def assert_whole(report):
    texts, judgments = HOURS * past.TEXTS_PER_HOUR, HOURS * past.JUDGMENTS_PER_HOUR
    assert report["reaches_back"]
    assert report["jobs"] == 2 * texts + judgments
    assert report["switches"] == 2 * judgments
    assert report["switching_s"] == 2 * judgments * (past.LOAD_S + past.UNLOAD_S)
    routes = {row["route"]: row["questions"] for row in report["routes"]}
    assert routes == {"generator": texts * past.SKILLS, "judge": judgments}
    assert report["memory"]["strained_s"] == pytest.approx(3600, rel=0.01)
    assert report["memory"]["together_s"] == 0
    assert report["models"]["judge"]["resident_s"] == pytest.approx(judgments * 0.1, rel=0.01)
    generator = report["models"]["gen"]
    assert sum(report["timeline"]["models"]["gen"]["computing_s"]) == pytest.approx(
        generator["computing_s"], rel=0.01
    )
    saved = report["estimated_savings"]
    assert saved["free_reads_s"] == texts * 2 * (past.LOAD_S + past.UNLOAD_S)
    assert saved["reused_prefixes_s"] == pytest.approx(saved["reused_tokens"] / 200)


def test_a_report_counts_what_happened(long_past, folder):
    shutil.copytree(long_past, folder / "state")
    report = report_of(folder)
    assert_whole(report)
    ends = [json.loads(row[-1]) for row in rows(folder, "events") if row[2] == "ended"]
    waits = sorted(end["queued_s"] for end in ends if end["priority"] == "normal")
    assert report["waits"]["normal"]["longest_s"] == waits[-1]
    assert report["waits"]["normal"]["median_s"] == pytest.approx(
        waits[(len(waits) - 1) // 2], rel=0.1
    )
    strain, switching = report["advice"]
    assert "strained for 60." in strain
    assert "208 switches" in switching


def test_summaries_outlast_the_events_and_samples(folder):
    with patch.dict(history.MOST_ROWS, events=300, samples=100):
        past.write_past(folder / "state", HOURS, UNTIL_S)
    assert len(rows(folder, "events")) == 300
    assert_whole(report_of(folder))


def test_the_caps_hold_a_month_of_a_busy_agent(long_past):
    for table, most in summaries.MOST_ROWS.items():
        assert 0 < len(rows(long_past.parent, table)) * 31 * 24 / HOURS < most


def test_a_report_begins_where_the_first_table_was_cut(folder):
    with patch.dict(history.MOST_ROWS, events=300), patch.dict(summaries.MOST_ROWS, changes=200):
        past.write_past(folder / "state", 2, UNTIL_S)
    assert len(rows(folder, "changes")) == 200
    report = report_of(folder, hours=2)
    assert not report["reaches_back"]
    assert report["since_s"] == pytest.approx(UNTIL_S - 3600, abs=2 * summaries.SLOT_S)


def test_a_version_1_file_is_migrated_by_a_report_and_opens_whole(long_past, folder):
    as_version_1(long_past, folder)
    before = {table: rows(folder, table) for table in ("costs", "events", "samples")}
    assert_whole(report_of(folder))
    assert rows(folder, "pragma_user_version") == [(2,)]

    store = history.History(folder / "state")
    assert store.costs("gen", "file").load_s == past.LOAD_S
    assert {table: rows(folder, table) for table in before} == before
    with patch.dict(history.MOST_ROWS, events=300):
        store.event("test")
        asyncio.run(store.flush({}))
    store.close()
    assert_whole(report_of(folder))


def test_what_a_version_1_file_had_dropped_stays_missing(long_past, folder):
    as_version_1(long_past, folder)
    with database(folder) as connection:
        connection.execute("DELETE FROM events WHERE at_s < ?", [UNTIL_S - 3600])
    assert not report_of(folder)["reaches_back"]
    history.History(folder / "state").close()
    assert report_of(folder)["since_s"] == UNTIL_S - 3600


def test_no_model_is_resident_while_the_daemon_is_down(folder):
    for until_s in (UNTIL_S - 3 * 3600, UNTIL_S - 3600):
        past.write_past(folder / "state", 1, until_s)
    report = report_of(folder)
    series = report["timeline"]
    for hours_ago, is_up in ((3.5, True), (2.5, False), (1.5, True), (0.5, False)):
        index = int((HOURS - hours_ago) * 3600 / series["slot_s"])
        assert (series["room_bytes"][index] is not None) == is_up
        assert bool(series["models"]["gen"]["resident_s"][index]) == is_up
    assert report["memory"]["watched_s"] == pytest.approx(2 * 3600, rel=0.01)


def test_a_model_that_another_program_loaded_is_resident_from_then(folder):
    (folder / "state").mkdir()
    store = history.History(folder / "state")
    for ago_s, kind, facts in (
        (900, "bypassed", {"model": "stranger", "ours": False}),
        (800, "adopted", {"model": "gen", "ours": True}),
        (700, "lost", {"model": "gen"}),
        (300, "bypassed", {"model": "gen", "ours": True}),
        (250, "unload", {"model": "gen", "reason": "idle"}),
    ):
        with patch.object(history.time, "time", return_value=UNTIL_S - ago_s):
            store.event(kind, **facts)
    asyncio.run(store.flush({}))
    store.close()
    report = report_of(folder)
    assert {name: model["resident_s"] for name, model in report["models"].items()} == {"gen": 150}
    assert "without hotseat (loads: 2)" in report["advice"][0]


@pytest.mark.parametrize("since", ["24", "soon", "0h", "-3h", ""])
def test_a_bad_period_is_refused(folder, since):
    done = command(fake_settings(folder), "report", f"--since={since}")
    assert done.returncode == 2
    assert "takes a duration such as" in done.stderr


def test_a_missing_empty_or_idle_history(folder):
    config = fake_settings(folder)
    assert "Has the daemon run yet?" in command(config, "report").stderr
    (folder / "state").mkdir()
    history.History(folder / "state").close()
    assert "is empty" in command(config, "report").stderr
    past.write_past(folder / "state", 1, time.time() - 3 * 86400)
    done = command(config, "report")
    assert "Jobs: 0." in done.stdout, done.stderr


def test_a_real_daemons_report_in_a_real_browser(folder, models):
    tables = {ODD_NAME: {"source": models["small"]}, "judge": {"source": models["sliding"]}}
    config = write_settings(
        folder, {"generator": ODD_NAME, "judge": "judge", "memory": ONE, "models": tables}
    )
    system = {"role": "system", "content": f"swordfish {prose(60, 0)}"}
    with launch(config) as daemon:
        for model in (ODD_NAME, "judge", ODD_NAME):
            request = chat("swordfish", model=model, max_tokens=2)
            daemon.client.chat(request | {"messages": [system, *request["messages"]]})
        daemon.client.judge(noul("swordfish", threshold=0.01, priority="interactive"))
        failure(daemon.client.judge, noul("swordfish " * 20_000))
        live = command(config, "report", "--json")
    report = json.loads(live.stdout)
    assert (report["jobs"], report["switches"]) == (5, 2)
    assert report["faults"] == {"max_tokens_exceeded": 1}
    assert [load["replaced"] for load in report["loads"]] == [None, ODD_NAME, "judge"]
    assert report["estimated_savings"]["free_requests"] == 1
    assert report["estimated_savings"]["reused_tokens"] > 60

    file = folder / "page.html"
    down = command(config, "report", "--since", "30d", "--out", file)
    assert "of the 30.0 days asked for" in down.stdout
    assert "swordfish" not in live.stdout + down.stdout + file.read_text()

    chromium = program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, fetched, complaints = browser.new_page(offline=True), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        assert (fetched, complaints) == ([file.as_uri()], [])
        assert page.locator("b, script").count() == 0
        assert page.locator("svg").bounding_box()["height"] > 400
        labels = page.locator("svg text").all_text_contents()
        assert labels.count(ODD_NAME) == 3
        assert {"Swap rates, MiB/s", "Pressure"} <= set(labels)
        loads = page.locator("section", has_text="Switches and loads").locator("tbody tr")
        assert loads.locator("td:nth-child(2)").all_inner_texts() == [ODD_NAME, "judge", ODD_NAME]
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 400
