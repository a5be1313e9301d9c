"""The user unit, with systemd as PID 1. Its paths have spaces, quotes, `%`, `$` and a backslash."""

import pytest

from tests.system.guest import UNDER_SYSTEMD, run_in_guest


@pytest.fixture(scope="module")
def seen():
    return run_in_guest("tests.system.service_scenarios", UNDER_SYSTEMD)


def test_once_installed_it_answers_and_installing_again_changes_nothing(seen):
    assert seen["install"] == {
        "state": "running",
        "advice": [],
        "enabled": "enabled",
        "answered": "gen",
        "paths_kept": True,
        "filtered": True,
        "same_daemon_after_another": True,
    }


def test_after_kill_9_it_comes_back_and_the_lasting_job_resumes(seen):
    assert seen["killed"] == {"job": "done", "tries": 2, "workers_gone": True}


def test_a_restart_with_bad_settings_leaves_the_daemon_running(seen):
    assert "'generator'" in seen["bad_settings"]["error"] and seen["bad_settings"]["same_daemon"]


def test_a_restart_waits_for_a_long_generation(seen):
    assert seen["restart"] == {"words": 100, "state": "running", "new_daemon": True}


def test_the_watchdog_replaces_a_frozen_daemon_and_only_that(seen):
    assert seen["frozen"] == {"spared_while_well": True, "answered": "gen"}


def test_uninstalling_stops_it_and_keeps_the_data(seen):
    assert seen["uninstall"] == {
        "states": ["stopped", "running", "not_installed"],
        "gone": True,
        "unit": "not-found",
        "data_kept": True,
        "last_line": "stopped",
    }
