import platform
import sys

import pytest

from scheduler.memory import metal
from scheduler.memory.macos import RUSAGE_V4, VM_STATISTICS, MacReader
from scheduler.memory.sample import Footprint, KernelLevel
from scheduler.memory.sensor import SENSOR_ERRORS, Sensor
from scheduler.units import GIB, MIB
from tests.support.m1 import M1, laid_out

PAGE = 16384


def test_the_structures_have_the_kernels_sizes():
    assert (VM_STATISTICS.size, RUSAGE_V4.size) == (152, 296)


def test_the_real_m1_has_8_to_9_gb_of_room():
    sample = Sensor(lambda: MacReader(M1())).sample({}, 0)
    assert sample.room_bytes == (355378 + 148451 + 3946) * PAGE
    assert 8e9 < sample.room_bytes < 9e9
    assert sample.levels.wired_bytes == 143109 * PAGE
    assert sample.levels.compressed_bytes == 55586 * PAGE
    assert sample.levels.swap_used_bytes == 5 * GIB


def test_swap_traffic_is_swap_and_not_page_ins():
    _, totals = MacReader(M1()).read()
    assert totals.swap_in_bytes / GIB == pytest.approx(11.1, abs=0.05)


def test_rates_are_differences_over_time():
    kernel = M1()
    sensor = Sensor(lambda: MacReader(kernel))
    assert sensor.sample({}, 10).per_s.swap_out_bytes == 0
    kernel.swapouts += 6400
    assert sensor.sample({}, 10.01).per_s.swap_out_bytes == 0  # too soon to tell
    assert sensor.sample({}, 12).per_s.swap_out_bytes == 50 * MIB


@pytest.mark.parametrize(("code", "level"), list(zip((1, 2, 4), KernelLevel, strict=True)))
def test_pressure_levels(code, level):
    kernel = M1(**{"kern.memorystatus_vm_pressure_level": laid_out(4, {0: (4, code)})})
    assert MacReader(kernel).read()[0].kernel_level is level


def test_metals_limit_follows_the_override_and_is_absent_on_intel():
    def limit(**sysctls):
        return MacReader(M1(**sysctls)).read()[0].gpu_limit_bytes

    assert limit() / GIB == pytest.approx(10.67, abs=0.01)
    assert limit(**{"iogpu.wired_limit_mb": laid_out(4, {0: (4, 12288)})}) == 12 * GIB
    assert limit(**{"hw.optional.arm64": b""}) is None


def test_a_footprint_is_the_weights_and_phys_footprint_not_the_resident_size():
    footprint = MacReader(M1()).footprint(123, weights_bytes=4 * GIB)
    assert (footprint.mapped_bytes, footprint.anonymous_bytes) == (4 * GIB, GIB)


def test_an_answer_of_another_shape_is_a_sensor_error():
    with pytest.raises(SENSOR_ERRORS):
        MacReader(M1(**{"vm.swapusage": b"short"})).read()


def test_metals_own_figure_is_asked_for_once_and_the_override_still_wins():
    answers = [12 * GIB]
    reader = MacReader(kernel := M1(), answers.pop)
    assert [reader.read()[0].gpu_limit_bytes for _ in range(2)] == [12 * GIB] * 2
    kernel.sysctls["iogpu.wired_limit_mb"] = laid_out(4, {0: (4, 13312)})
    assert reader.read()[0].gpu_limit_bytes == 13 * GIB


def test_metal_gives_a_figure_on_a_mac_with_a_gpu_and_none_elsewhere():
    has_metal = sys.platform == "darwin" and platform.machine() == "arm64"
    assert (metal.working_set_bytes() > GIB) == has_metal


def test_page_ins_and_decompressions_are_counted():
    _, totals = MacReader(M1()).read()
    assert (totals.refault_bytes, totals.decompressed_bytes) == (18811038 * PAGE, 17560851 * PAGE)


def test_an_answer_that_is_repeated_is_not_a_pause_in_the_traffic():
    kernel, rates = M1(), []
    sensor = Sensor(lambda: MacReader(kernel))
    for half_seconds, pages in enumerate([0, 3200, 0, 6400, 0, 0, 0]):
        kernel.swapouts += pages
        rates.append(sensor.sample({}, half_seconds / 2).per_s.swap_out_bytes / MIB)
    assert rates == [0, 100, 100, 100, 100, 100, 0]


@pytest.mark.parametrize("seen_empty", [True, False])
@pytest.mark.parametrize("are_in", ["wired", "file_backed", "nowhere"])
def test_weights_are_taken_off_the_room_once_wherever_they_are(are_in, seen_empty):
    kernel, pages = M1(), 3 * GIB // PAGE
    sensor = Sensor(lambda: MacReader(kernel))
    empty = (sensor if seen_empty else Sensor(lambda: MacReader(kernel))).sample({}, 0)
    if are_in != "nowhere":
        kernel.pages["free"] -= pages
        kernel.pages[are_in] += pages
    sample = sensor.sample({"judge": Footprint(3 * GIB, 0, "")}, 1)
    assert sample.room_bytes / GIB == pytest.approx(empty.room_bytes / GIB - 3, abs=0.2)
    assert sample.without("judge").room_bytes / GIB == pytest.approx(
        empty.room_bytes / GIB, abs=0.2
    )
