"""A chat's turn costs its new tokens, on models of every kind."""

from dataclasses import replace

import pytest

from scheduler.engines.work import Call, Message, Order, Prompt, Segment, Suspended
from tests.support import tiny
from tests.support.engines import bench, chat, read
from tests.support.prose import prose

USER_WORDS = 36


@pytest.fixture(scope="module")
def models(models, tmp_path_factory):
    return models | {"plain": tiny.plain(tmp_path_factory.mktemp("plain") / "model.gguf")}


class Chat:
    """Feeds the model's own replies back."""

    def __init__(self, seed=0):
        self.seed, self.messages, self.results = seed, [], []

    def work(self):
        work = chat("", max_tokens=16, temperature=1, top_k=40, seed=len(self.results))
        return replace(work, prompt=Prompt(tuple(self.messages)), top_logprobs=2)

    def ask(self):
        self.say("user", prose(USER_WORDS, f"{self.seed} {len(self.results)}"))
        return self.work()

    def say(self, role, text):
        self.messages.append(Message(role, (Segment(text),)))

    def turn(self, engine):
        self.results.append(result := engine.run(work := self.ask()))
        self.say("assistant", result.text)
        return work

    @property
    def cost(self):
        """In lengths of the chat."""
        evaluated = sum(result.usage.evaluated_tokens for result in self.results)
        return evaluated / self.results[-1].usage.prompt_tokens


def other_requests(engine, number):
    engine.run(read(prose(20, number), "First?"), f"read {number}", more_follow=True)
    engine.run(chat(prose(40, number), max_tokens=1))
    engine.run(read(prose(20, number), "Second?"), f"read {number}")


@pytest.mark.parametrize("kind", ["sliding", "recurrent"])
def test_seventy_turns_cost_little_more_than_the_chats_length(tmp_path, models, kind):
    talk = Chat()
    with bench(tmp_path, models[kind], context=6144, enabled=False) as engine:
        for _ in range(70):
            last = talk.turn(engine)
        engine.reload()
        cold = engine.run(last)
    assert cold.usage.reused_tokens == 0 and cold.usage.prompt_tokens > 70 * 50
    assert talk.cost < 1.5
    assert talk.results[-1].odds == cold.odds


@pytest.mark.parametrize("as_gpu", [False, True])
@pytest.mark.parametrize("kind", ["plain", "sliding", "recurrent"])
def test_two_chats_go_on_between_other_requests(tmp_path, models, alter, kind, as_gpu):
    alter(as_gpu)
    talks = Chat(1), Chat(2)
    with bench(tmp_path, models[kind], context=2048, enabled=False) as engine:
        for number in range(10):
            last = [talk.turn(engine) for talk in talks]
            other_requests(engine, number)
        engine.reload()
        for talk, work in zip(talks, last, strict=True):
            assert talk.cost < 1.5
            assert talk.results[-1].odds == engine.run(work).odds


@pytest.mark.parametrize("kind", ["plain", "sliding"])
def test_a_chat_that_interrupts_other_work_keeps_its_place(tmp_path, models, kind):
    async def interrupting(engine, work):
        events = engine.engine.run(Call(10_000, "long", chat(prose(300, 1), max_tokens=40)))
        engine.engine.order(Order("pause", 10_000))
        async for event in events:
            if isinstance(event, Suspended):
                result = await engine.collect(work)
                engine.engine.order(Order("resume", 10_000))
        return result

    talk = Chat()
    with bench(tmp_path, models[kind], enabled=False) as engine:
        talk.turn(engine), talk.turn(engine)
        third = engine.wait(interrupting(engine, talk.ask()))
        talk.say("assistant", third.text)
        talk.turn(engine)
    assert talk.results[-1].usage.reused_tokens > third.usage.prompt_tokens - 10


def test_a_chats_newest_turn_stays_off_the_disk(tmp_path, models):
    talk = Chat()
    with bench(tmp_path, models["recurrent"]) as engine:
        seen_twice = 0
        for _ in range(5):
            talk.turn(engine)
            assert all(int(file.name.split("-")[2]) <= seen_twice for file in engine.files())
            seen_twice = talk.results[-1].usage.prompt_tokens


def test_the_chats_that_are_held_stay_within_the_models_facts(tmp_path, models):
    """This model's state is mostly of a fixed size, so that only a few fit."""
    talks = [Chat(seed) for seed in range(8)]
    with bench(tmp_path, models["recurrent"], context=512, enabled=False) as engine:
        for talk in talks:
            talk.turn(engine), talk.turn(engine)
        talks[-1].turn(engine), talks[-3].turn(engine)
        most_bytes = engine.wait(engine.engine.prepare()).prompt_cache_bytes
    recurrent_bytes = 3 * 8 * 64 * 64 * 4
    assert 2 * recurrent_bytes < most_bytes < 3 * recurrent_bytes + 2 * 512 * 256
    assert (
        talks[-3].results[-1].usage.reused_tokens == 0 < talks[-1].results[-1].usage.reused_tokens
    )


def test_a_state_serves_only_a_prompt_that_is_split_at_the_same_places(tmp_path, models):
    """Both may be resumed after the second piece, but only one is split after the first."""
    first, second = Segment(prose(70, 1)), Segment(f" {prose(70, 2)}", recurs=True)

    def work(*segments):
        message = Message("user", (*segments, Segment(" Is it so?")))
        return replace(read(""), prompt=Prompt((message,)))

    with bench(tmp_path, models["sliding"], enabled=False) as engine:
        cold = engine.run(work(first, second))
        engine.run(work(replace(first, recurs=True), second), "job", more_follow=True)
        warm = engine.run(work(first, second), "job")
    assert warm.outcome == cold.outcome and warm.usage.reused_tokens == 0
