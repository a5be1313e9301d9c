"""The official OpenAI client, unchanged, on a real model."""

import json
import math
from functools import partial
from typing import Literal

import httpx2
import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field

from tests.support.prose import prose

STORY = [{"role": "user", "content": "Tell me a story."}]


@pytest.fixture
def client(daemon):
    http = httpx2.Client(transport=httpx2.HTTPTransport(uds=str(daemon.socket)))
    with openai.OpenAI(api_key="-", base_url="http://localhost/v1", http_client=http) as client:
        yield client


@pytest.fixture
def create(client):
    return partial(client.chat.completions.create, model="small", max_tokens=20, temperature=0)


def text(completion):
    return completion.choices[0].message.content


def test_a_question_is_answered_and_the_reply_can_be_sent_back(client, create):
    asked = [{"role": "user", "content": [{"type": "text", "text": "What is France's capital?"}]}]
    reply = create(model="auto", messages=asked, max_tokens=60)
    assert "Paris" in text(reply) and reply.model == "small"
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens
    again = create(messages=[*asked, reply.choices[0].message.model_dump(), *STORY])
    # A GPU computes again the few tokens that open the reply.
    assert again.usage.prompt_tokens_details.cached_tokens >= reply.usage.prompt_tokens - 8
    assert [model.id for model in client.models.list()] == ["small", "large", "auto"]


def test_streamed_text_is_the_same_text(create):
    whole = create(messages=STORY)
    *chunks, last = create(messages=STORY, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text(whole)
    assert chunks[0].choices[0].delta.role == "assistant" and len(chunks) > 10
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
    assert last.usage.completion_tokens == 20 and last.hotseat["route"] == "named"


def test_a_seed_repeats_and_options_take_effect(create):
    def story(**options):
        return text(create(messages=STORY, **({"temperature": 1.2, "seed": 1} | options)))

    greedy = story(temperature=0)
    assert story() == story() != story(seed=2) != greedy
    assert (
        story(top_p=0) == story(extra_body={"top_k": 1}) == story(extra_body={"min_p": 1}) == greedy
    )
    assert story(temperature=0, max_tokens=60, frequency_penalty=2) != story(
        temperature=0, max_tokens=60
    )
    assert story(temperature=0, logit_bias={"2": 100}) == ""


def test_a_stop_string_ends_the_text_before_it(create):
    whole = text(create(messages=STORY))
    stop = whole[20:27]
    reply = create(messages=STORY, stop=["never", stop])
    assert (text(reply), reply.choices[0].finish_reason) == (whole[: whole.index(stop)], "stop")


def test_log_probabilities(create):
    reply = create(messages=STORY, logprobs=True, top_logprobs=5, max_tokens=6)
    tokens = reply.choices[0].logprobs.content
    assert "".join(token.token for token in tokens) == text(reply)
    for token in tokens:
        top = [other.logprob for other in token.top_logprobs]
        assert len(top) == 5 and top == sorted(top, reverse=True) and top[0] == token.logprob
        assert 0.1 < sum(map(math.exp, top)) <= 1.0001


@pytest.mark.parametrize("seed", range(3))
def test_a_schema_is_enforced_bounds_included(client, seed):
    class Rating(BaseModel):
        stars: int = Field(ge=71, le=75)
        mood: Literal["glad", "sad"]
        tags: list[bool] = Field(min_length=2, max_length=3)
        code: str = Field(pattern="^[A-Z]{3}$")

    reply = client.chat.completions.parse(
        model="small", messages=STORY, response_format=Rating, seed=seed, temperature=1.5
    )
    jsonschema.validate(json.loads(text(reply)), Rating.model_json_schema())
    assert reply.choices[0].finish_reason == "stop"


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_schema_gets_only_its_own_keys(create, seed):
    class Place(BaseModel):
        warm: bool
        size: Literal["small", "large"]

    class Trip(BaseModel):
        place: Place

    plain = schema(**Trip.model_json_schema())
    reply = create(messages=STORY, response_format=plain, seed=seed, temperature=2, max_tokens=60)
    assert json.loads(text(reply))["place"].keys() == {"warm", "size"}


def test_a_long_chat_loses_its_oldest_turns_and_says_so(create):
    old = [{"role": role, "content": prose(1500, 1)} for role in ("user", "assistant")]
    system = {"role": "system", "content": "Be brief."}
    reply = create(messages=[system, *old, *STORY])
    assert reply.hotseat["cut"] == "oldest_turns"
    assert text(reply) == text(create(messages=[system, *STORY]))
    with pytest.raises(openai.BadRequestError, match="Nothing was cut"):
        create(messages=[system, *old, *STORY], extra_body={"truncate": False})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_completion_is_a_chat_of_one_message(client, create):
    asked = {"model": "small", "prompt": STORY[0]["content"], "max_tokens": 5, "temperature": 0}
    [whole] = client.completions.create(logprobs=2, **asked).choices
    chunks = client.completions.create(stream=True, **asked)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "".join(whole.logprobs.tokens)
    assert whole.text == text(create(messages=STORY, max_tokens=5))
    with pytest.raises(openai.BadRequestError, match="suffix"):
        client.completions.create(suffix="The end.", **asked)


def test_a_reply_ends_where_the_context_does(create):
    reply = create(
        messages=[{"role": "user", "content": "a " * 2010}], max_tokens=500, logit_bias={"2": -100}
    )
    assert reply.choices[0].finish_reason == "length" and reply.usage.total_tokens <= 2049


def schema(**keywords):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": keywords}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"n": 2}, "n: "),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"extra_body": {"mirostat": 2}}, "mirostat"),
        ({"temperature": 3}, "temperature"),
        ({"top_logprobs": 3}, "needs logprobs"),
        ({"logit_bias": {"99999999": 1}}, "logit_bias"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"response_format": schema(type="array", uniqueItems=True)}, "uniqueItems"),
        ({"response_format": schema(**{"$ref": "#/nowhere"})}, "schema"),
        ({"messages": [{"role": "user", "content": prose(2500, 1)}]}, "Nothing was cut"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(create, stream, fields, named):
    with pytest.raises(openai.BadRequestError, match=named):
        create(**({"messages": STORY, "stream": stream} | fields))


def test_an_unknown_model_is_not_replaced(create):
    with pytest.raises(openai.NotFoundError, match="small"):
        create(model="smal", messages=STORY)
