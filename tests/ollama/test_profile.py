import json

from tests.support.daemons import command, http


def test_a_profile_covers_both_engines_and_only_the_listed_models(stack, ollama):
    with stack({"embed": {"engine": "ollama", "name": "embedder"}}) as (daemon, api):
        api.generate("other", "Hello.", options={"num_predict": 2})
        done = command(daemon.config, "profile", "--json")
        metrics = http(daemon).get("/metrics").text
    assert done.returncode == 0, done.stdout + done.stderr
    models = json.loads(done.stdout)["models"]
    assert list(models) == ["gen", "judge", "embed"]
    assert all(model["footprint"]["anonymous_bytes"] for model in models.values())
    assert models["gen"]["cold_load_s"] is None
    assert models["gen"]["no_cold_load_because"] == "its file is another program's"
    assert models["gen"]["decode_tokens_per_s"] > 0
    assert models["gen"]["judgment_tokens"] > 256
    assert models["embed"]["judgment_s"] is None
    assert models["judge"]["does_not_fit_because"] == {"reason": "one_resident"}
    assert 'hotseat_load_seconds_count{model="other"} 1.0' in metrics
    assert "other:latest" not in metrics
    assert not ollama.loaded()
