"""A tiny model is steered through a fixed series of tokens, with Qwen's marks or Gemma's."""

import json
from dataclasses import replace

import pytest

from scheduler.demo import standins
from scheduler.engines.work import Call, Step
from tests.support import tiny
from tests.support.engines import bench, chat

SPARE = ("<repo_name>", "<reponame>")


@pytest.mark.parametrize(
    ("marks", "opened", "series"),
    [
        (("<think>", "</think>"), "<think>\n", ["Hm", "</think>", "Ċ", "7"]),
        (("<|channel>", "<channel|>"), "", ["<|channel>", "thought", "Ċ", "Hm", "<channel|>", "7"]),
    ],
)
def test_thinking_is_kept_apart_and_a_schema_binds_only_the_answer(tmp_path, marks, opened, series):
    source = standins.checkpoint(standins.SMALLER)
    text = (source / "tokenizer.json").read_text().replace('"Hum"', '"Hm"')
    for spare, mark in zip(SPARE, marks, strict=True):
        text = text.replace(spare, mark)
    config = json.loads((source / "tokenizer_config.json").read_text())
    config["chat_template"] += (
        f"{{% if enable_thinking %}}{opened}{{% else %}}{marks[1]}{{% endif %}}"
    )
    (tmp_path / "tokenizer.json").write_text(text)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    ids = json.loads(text)["model"]["vocab"]
    biases = {ids[token]: 1000 - 100 * place for place, token in enumerate(series)}
    work = chat("Hello.", max_tokens=len(series), logit_bias=biases, presence_penalty=5000)
    work = replace(work, prompt=replace(work.prompt, think=True))

    async def parts(engine, work):
        steps = [
            one async for one in engine.engine.run(Call(1, "job", work)) if isinstance(one, Step)
        ]
        return "".join(one.thinking for one in steps), "".join(one.text for one in steps)

    with bench(
        tmp_path, tiny.sliding_window(tmp_path / "model.gguf", tokenizer=tmp_path)
    ) as engine:
        assert engine.wait(parts(engine, work)) == ("Hm", "7")
        thinking, answer = engine.wait(parts(engine, replace(work, schema={"enum": [75]})))
        assert thinking == "Hm" and answer in ("7", "75")
