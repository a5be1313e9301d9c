"""The daemon's state and running totals, for Prometheus.

Every label is one of hotseat's own codes or a name from the settings, so the series are bounded.
"""

from collections import Counter as Count
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from scheduler.core.tasks import Priority
from scheduler.core.view import SeatView

OTHER_MODEL = "other"
BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics(Collector):
    """Counts the history's events, and reads the seat at each scrape."""

    def __init__(self, seat: SeatView, listed_models: Iterable[str]) -> None:
        self._seat, self._named = seat, frozenset(listed_models)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="hotseat", registry=self.registry)
        timer = partial(Histogram, namespace="hotseat", registry=self.registry, buckets=BUCKETS_S)
        self._jobs = counter("jobs", "Jobs that have ended.", ["priority", "outcome"])
        self._answers = counter("answers", "Questions answered.", ["route", "reason", "degraded"])
        self._tokens = counter("tokens", "Tokens evaluated, reused or output.", ["model", "kind"])
        self._compute = counter("compute_seconds", "Time spent computing.", ["model", "phase"])
        self._departures = counter("departures", "Times that a model left.", ["model", "reason"])
        self._waits = timer("job_wait_seconds", "A job's time queued or switching.", ["priority"])
        self._loads = timer("load_seconds", "The time that a load took.", ["model"])
        self._unloads = timer("unload_seconds", "The time that an unload took.", ["model"])

    def observe(self, kind: str, model: str, reason: str, facts: Mapping[str, Any]) -> None:
        """Takes the history's events."""
        model = self._label(model)
        match kind:
            case "ended":
                self._jobs.labels(facts["priority"], reason).inc()
                self._waits.labels(facts["priority"]).observe(facts["queued_s"] + facts["load_s"])
            case "routed":
                self._answers.labels(facts["route"], reason, str(facts["degraded"]).lower()).inc()
            case "finished":
                for part in ("evaluated", "reused", "output"):
                    self._tokens.labels(model, part).inc(facts[f"{part}_tokens"])
                for phase in ("prefill", "decode"):
                    self._compute.labels(model, phase).inc(facts[f"{phase}_s"])
            case "loaded":
                self._loads.labels(model).observe(facts["seconds"])
            case "unloaded":
                self._unloads.labels(model).observe(facts["seconds"])
            case "unload" | "lost":
                self._departures.labels(model, reason or kind).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._work()
        yield from self._memory()

    def _work(self) -> Iterator[GaugeMetricFamily]:
        resident, computing = (Count({(name,): 0 for name in self._named}) for _ in range(2))
        resident.update((self._label(name),) for name in self._seat.residents())
        if running := self._seat.running():
            computing[(self._label(running.task.model),)] = 1
        waiting = {(priority,): self._seat.waiting_tasks(priority) for priority in Priority}
        yield _gauges("model_resident", "1 if the model is resident.", resident, "model")
        yield _gauges("model_computing", "1 if the model has the seat.", computing, "model")
        yield _gauges("waiting_tasks", "Calls in the queue.", waiting, "priority")

    def _memory(self) -> Iterator[GaugeMetricFamily]:
        memory = self._seat.memory()
        yield _gauge("memory_sensor_up", "0 while the sensor fails.", memory.sample is not None)
        yield _gauge("memory_pressure_stage", "From 0, calm, to 3, high.", memory.stage)
        if (sample := memory.sample) is None:
            return
        held: Count[tuple[str, str]] = Count()
        for name, footprint in sample.footprints.items():
            held[self._label(name), "mapped"] += footprint.mapped_bytes
            held[self._label(name), "anonymous"] += footprint.anonymous_bytes
        yield _gauges("model_footprint_bytes", "A model's memory.", held, "model", "kind")
        levels, per_s = sample.levels, sample.per_s
        yield _gauge("memory_size_bytes", "Memory, or the cgroup's limit.", levels.total_bytes)
        yield _gauge("memory_room_bytes", "Free and reclaimable memory.", sample.room_bytes)
        yield _gauge("memory_reserve_bytes", "Left for other programs.", memory.reserve_bytes)
        yield _gauge("memory_stall_ratio", "The share of time stalled on memory.", per_s.stall_s)
        yield _gauge("swap_used_bytes", "The swap in use.", levels.swap_used_bytes)
        paging = {
            (kind,): getattr(per_s, f"{kind}_bytes")
            for kind in ("swap_in", "swap_out", "compressed", "refault")
        }
        yield _gauges("paging_bytes_per_second", "The rates behind pressure.", paging, "kind")

    def _label(self, model: str) -> str:
        return model if model in self._named else OTHER_MODEL


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return _gauges(name, meaning, {(): value})


def _gauges(
    name: str, meaning: str, values: Mapping[Any, float], *labels: str
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"hotseat_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
