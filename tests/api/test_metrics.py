from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemons import failure, http, noul, real, until


def scrape(daemon):
    response = http(daemon).get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert "swordfish" not in response.text
    return {
        (sample.name.removeprefix("hotseat_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def test_metrics_agree_with_the_replies_and_hold_no_text(folder, models):
    with real(folder, models) as daemon:
        assert scrape(daemon)["model_resident", "small"] == 0
        first = daemon.client.judge(noul("swordfish", "small", 3, priority="interactive"))
        daemon.client.judge(noul("swordfish", "large"))
        failure(daemon.client.judge, noul("swordfish", "swordfish"))
        until(lambda: scrape(daemon)["model_computing", "large"] == 0)
        values = scrape(daemon)
    assert values["jobs_total", "done", "interactive"] == 1
    assert values["jobs_total", "normal", "unknown_model"] == 1
    assert values["job_wait_seconds_count", "normal"] == 2
    assert sum(value for key, value in values.items() if key[0] == "answers_total") == 4
    assert values["tokens_total", "evaluated", "small"] == first["hotseat"]["tokens_evaluated"]
    assert values["departures_total", "one_resident", "small"] == 1
    assert values["load_seconds_count", "large"] == 1
    assert (values["model_resident", "small"], values["model_resident", "large"]) == (0, 1)
    assert values["model_footprint_bytes", "large", "mapped"] > models["large"].stat().st_size / 2
    assert 0 < values["memory_room_bytes",] < values["memory_size_bytes",]
