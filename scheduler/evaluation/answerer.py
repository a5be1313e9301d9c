"""The ways in which the daemon can answer a row, each as background work."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import stamina

from scheduler.aliases import Json
from scheduler.client import Client
from scheduler.errors import Fault, HotseatError, invalid
from scheduler.evaluation.dataset import Example
from scheduler.evaluation.passes import AnswerSource, Pass, run_pass
from scheduler.evaluation.store import AnswerStore
from scheduler.judging.questions import Question, YesNoQuestion
from scheduler.judging.templates import JudgedState, as_text
from scheduler.launch import status_once_prepared
from scheduler.retrying import NOT_THE_JOBS_FAULT, WORTH_ANOTHER_TRY
from scheduler.settings import Settings

BACKGROUND = {"priority": "background"}
# With many rows waiting, their close calls share a load of the judge.
ROUTED_AT_ONCE = 64
WRITTEN_TOKENS = 24
HIDDEN_KEPT_S = 24 * 3600


def judgment(example: Example, question: Question) -> Json:
    return {"state": example.state, "questions": {"q": example.asked(question).model_dump()}}


def probabilities_of(answer: Json, question: Json) -> list[float]:
    """From a System One answer, in the order of the question's options."""
    if question["type"] == "noul":
        return [float(answer["noul"]), 1 - float(answer["noul"])]
    criteria = question["criteria"]
    names = criteria if isinstance(criteria, dict) else map(str, range(len(criteria)))
    return [float(answer["probabilities"].get(name, 0)) for name in names]


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, HotseatError) and error.fault in WORTH_ANOTHER_TRY + NOT_THE_JOBS_FAULT


_with_retries = stamina.retry(on=_may_pass, attempts=3, timeout=None, wait_initial=1)


class RowAnswerer:
    """Has the daemon answer rows, by a read or in writing, and keeps the answers."""

    def __init__(self, settings: Settings, fresh: bool) -> None:
        self.client, self.settings, self._fresh = Client(settings.socket), settings, fresh
        status = status_once_prepared(self.client)
        if not (generator := status["generator"] or status["judge"]):
            raise invalid("The settings name no `generator`.")
        self.generator: str = generator
        self.judge: str | None = None if status["judge"] == generator else status["judge"]
        self._basis("auto", {})  # so that status tells of the files as they are now
        self.models: dict[str, Json] = self.client.status()["models"]
        self.store = AnswerStore(settings.state_dir)

    def read(
        self,
        model: str,
        examples: Sequence[Example],
        question: Question,
        title: str,
        **options: Any,
    ) -> Pass:
        """With no lesson, unless one is named. The title tells apart passes that ask the same."""
        known = self.models.get(model)
        if known is None and model != "auto" and not self.settings.ollama:
            raise HotseatError(Fault.UNKNOWN_MODEL, f"There is no model called {model!r}.")

        def ask(request: Json) -> Json:
            hotseat = BACKGROUND | {"lesson": False} | options
            reply = self.client.judge(request | {"model": model, "hotseat": hotseat})
            answer, how = reply["answers"]["q"], reply["answers"]["q"]["hotseat"]
            return {
                "probabilities": probabilities_of(answer, request["questions"]["q"]),
                "seconds": reply["hotseat"]["run_s"],
                "by_judge": how["route"] == "judge",
                "hidden": how.get("hidden"),
                "is_stopgap": bool(self.judge) and how["route"] == "generator" and how["degraded"],
            }

        identity = title, model, options, self._basis(model, options)
        keep_s = HIDDEN_KEPT_S if options.get("hidden") else self.settings.limits.keep_results
        at_once = ROUTED_AT_ONCE if model == "auto" else AnswerSource.at_once
        source = AnswerSource(title, identity, _with_retries(ask), keep_s, at_once)
        requests = [judgment(example, question) for example in examples]
        return run_pass(self.store, source, requests, fresh=self._fresh)

    def write(
        self,
        examples: Sequence[Example],
        question: Question,
        title: str,
        temperature: float = 0,
        format_name: str | None = None,
    ) -> Pass:
        """The generator gets the prompt of its read, and its text is searched for a label."""
        format = self.settings.format_of(self.settings.models[self.generator], format_name)
        format = self.settings.every_format["chat"] if format.raw else format
        in_one = len(question.options()) <= len(format.labels)

        def messages(example: Example) -> list[Json]:
            asked, state = example.asked(question), JudgedState(example.state)
            if not in_one:  # there are too few letters, so it writes the option itself
                names = "\n".join(name for name, _ in asked.options())
                text = (
                    f"{as_text(asked.instructions or '')}\n{names}\nAnswer with one of these only."
                )
                return [{"role": "user", "content": f'Text: "{state.text}"\n\n{text}'}]
            return [
                {"role": one.role, "content": "".join(segment.text for segment in one.segments)}
                for one in format.read(state, asked, asked.options()).prompt.messages
            ]

        labels = format.yes_no if isinstance(question, YesNoQuestion) else format.labels
        spelled = [
            (*(labels[index] if in_one else ()), *([name] if question.type == "choice" else ()))
            for index, (name, _) in enumerate(question.options())
        ]
        parse = _label_finder(spelled)

        def ask(request: Json) -> Json:
            fields: Json = {
                "model": self.generator,
                "max_tokens": WRITTEN_TOKENS,
                "reasoning_effort": "none",
            }
            fields |= {"hotseat": BACKGROUND | {"plain_text": True}, "truncate": False}
            reply = self.client.chat(request | fields)
            found = parse(reply["choices"][0]["message"]["content"])
            even = 1 / len(spelled) if found is None else 0
            return {
                "probabilities": [even + (index == found) for index in range(len(spelled))],
                "seconds": reply["hotseat"]["run_s"],
                "is_unclear": found is None,
            }

        identity = spelled, self._basis(self.generator, {})
        source = AnswerSource(
            title, identity, _with_retries(ask), self.settings.limits.keep_results
        )
        requests = [
            {
                "messages": messages(one),
                "temperature": temperature,
                "seed": int(one.digest(), 16) >> 9,
            }
            for one in examples
        ]
        return run_pass(self.store, source, requests, fresh=self._fresh)

    def lessons(self) -> list[Json]:
        return list(self.client.request("GET", "/hotseat/lessons")["lessons"])

    def _basis(self, model: str, options: Json) -> str:
        return _with_retries(self.client.basis)(model, {"lesson": False} | options)


def _label_finder(spelled: Sequence[Sequence[str]]) -> Callable[[str], int | None]:
    """Finds the first label that stands as a word of its own."""
    by_word = {word.strip(): index for index, words in enumerate(spelled) for word in words}
    longest_first = sorted(filter(None, by_word), key=len, reverse=True)
    pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, longest_first))})(?![\w'])")
    return lambda text: by_word[found[1]] if (found := pattern.search(text)) else None
