"""The daemon on a real kernel with real swap."""

import pytest

from tests.system.guest import run_in_guest


@pytest.fixture(scope="module")
def seen():
    return run_in_guest("tests.system.scenarios")


def test_hotseat_causes_under_a_hundredth_of_the_swapping_of_loading_both(seen):
    ours, control = seen["alternating"], seen["control"]
    assert control["loads"] == 2 and control["swapped_out_mib"] > 100
    assert ours["all_answered"] and ours["loads"] == 10
    assert ours["swapped_out_mib"] < control["swapped_out_mib"] / 100


def test_a_pair_that_fits_stays_resident(seen):
    assert seen["small_pair"]["loads"] == 2


def test_a_program_that_only_makes_the_system_swap_costs_neither_the_model_nor_a_job(seen):
    hogged = seen["idle_hog"]
    assert hogged["swap_used_mib"] > 50
    assert (hogged["resident"], hogged["jobs_done"]) == (["gen"], 4)


def test_a_thrashing_machine_gets_the_idle_models_memory(seen):
    """The scenario has a result only if the model was unloaded."""
    assert seen["thrashing_hog"]["then"] == "gen"


def test_a_load_that_thrashes_is_stopped_and_its_job_waits_for_room(seen):
    assert seen["thrashing_load"]["waits"] and seen["thrashing_load"]["then"] == "gen"


def test_a_cgroups_limit_binds_and_a_worker_that_the_kernel_kills_fails_only_its_job(seen):
    assert seen["cgroup_limit"] == {
        "total_mib": 200,
        "killed": "worker_died",
        "then": "gen",
        "refused": "insufficient_memory",
    }
