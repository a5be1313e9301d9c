"""hotseat and its peers behind one interface: same weights, threads, context and prompts."""

import math
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from scheduler.demo import standins
from scheduler.judging.questions import YesNoQuestion
from scheduler.judging.ready_formats import FORMATS
from scheduler.judging.templates import JudgedState
from scheduler.launch import launch, write_settings
from tests.support import ollama as support
from tests.support.daemons import until

CONTEXT = 4096
THREADS = support.threads()
NO_END = {"2": -100}  # bans the stand-ins' end of turn, so that every reply has its full length


def weights():
    return {
        "generator": standins.standin(standins.LARGER),
        "judge": standins.standin(standins.SMALLER),
    }


def read_of(state, instructions):
    question = YesNoQuestion(instructions=instructions)
    return FORMATS["chat"].read(JudgedState(state), question, question.options())


def conversation(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


class System(ExitStack):
    """`judge` and `write` count the tokens, to show that every system did the same work."""

    def __init__(self, serving=None):
        super().__init__()
        self.tokens_in = self.tokens_out = 0
        self.note = ""
        self._serving = serving
        if serving:
            self.start()

    def start(self):
        self.server = self.enter_context(self._serving())

    def count(self, tokens_in, tokens_out):
        self.tokens_in += tokens_in
        self.tokens_out += tokens_out


class Hotseat(System):
    @property
    def daemon(self):
        return self.server

    def judge(self, model, state, questions, **options):
        asked = {f"q{n}": {"type": "noul", "instructions": q} for n, q in enumerate(questions)}
        request = {"model": model, "state": state, "questions": asked, "hotseat": options}
        reply = self.daemon.client.judge(request)
        self.count(reply["usage"]["input_tokens"], len(reply["answers"]))
        return [answer["noul"] for answer in reply["answers"].values()]

    def write(self, system, user, tokens):
        request = {"messages": conversation(system, user), "temperature": 0, "logit_bias": NO_END}
        usage = self.daemon.client.chat(request | {"max_tokens": tokens})["usage"]
        self.count(usage["prompt_tokens"], usage["completion_tokens"])


class Peer(System):
    def judge(self, model, state, questions, **options):
        def share(question):
            read = read_of(state, question)
            messages = [{"role": "user", "content": "".join(read.prompt.texts())}]
            [first] = self.chat(model, messages, 1, logprobs=True, top_logprobs=20)
            yes, no = (
                sum(
                    math.exp(one["logprob"])
                    for one in first["top_logprobs"]
                    if one["token"] in label
                )
                for label in read.labels
            )
            return yes / (yes + no or 1)

        return list(map(share, questions))

    def write(self, system, user, tokens):
        self.chat("generator", conversation(system, user), tokens)

    def post(self, path, body):
        return self.server.post(path, json=body).raise_for_status().json()


class LlamaServer(Peer):
    def chat(self, model, messages, tokens, **fields):
        body = {"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0}
        reply = self.post("/v1/chat/completions", body | {"ignore_eos": tokens > 1} | fields)
        self.count(reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"])
        return fields and reply["choices"][0]["logprobs"]["content"]


class Ollama(Peer):
    def chat(self, model, messages, tokens, **fields):
        options = {"num_predict": tokens, "temperature": 0}
        body = {"model": model, "messages": messages, "stream": False, "options": options}
        reply = self.post("/api/chat", body | fields)
        self.count(reply["prompt_eval_count"], reply["eval_count"])
        return reply.get("logprobs")


class Bare(System):
    """The binding's own class, with the generator loaded. Flash attention is off by default."""

    def __init__(self):
        from llama_cpp import Llama

        super().__init__()
        threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
        self.model = Llama(str(weights()["generator"]), n_ctx=CONTEXT, verbose=False, **threads)

    def judge(self, model, state, questions, **options):
        for question in questions:
            text = "".join(read_of(state, question).prompt.texts())
            self.chat([{"role": "user", "content": text}], 1)

    def write(self, system, user, tokens):
        self.chat(conversation(system, user), tokens, logit_bias=NO_END)

    def chat(self, messages, tokens, **fields):
        reply = self.model.create_chat_completion(
            messages, max_tokens=tokens, temperature=0, **fields
        )
        self.count(reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"])


@contextmanager
def hotseat(folder, context=CONTEXT, **settings):
    models = {name: {"source": path, "context": context} for name, path in weights().items()}
    roles = {"generator": "generator", "judge": "judge"}
    values = roles | {"memory": {"residency": "one"}, "models": models} | settings
    config = write_settings(folder, {key: value for key, value in values.items() if value})
    with Hotseat(lambda: launch(config)) as system:
        yield system


@contextmanager
def fresh(**arguments):
    with tempfile.TemporaryDirectory() as folder, hotseat(Path(folder), **arguments) as system:
        yield system


@contextmanager
def bare(folder):
    system = Bare()
    yield system
    system.model.close()


@contextmanager
def llama_server(program, flags, folder):
    for name, path in weights().items():
        (folder / f"{name}.gguf").symlink_to(path)
    port = support.free_port()
    command = [program, "--models-dir", folder, "--models-max", 1, "-c", CONTEXT, "-t", THREADS]
    command = list(map(str, [*command, "--offline", "--port", port, *flags]))

    @contextmanager
    def serving():
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            url = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
                until(lambda: support.answers(http, "/v1/models"))
                yield http
        finally:
            support.end_family(process)

    with LlamaServer(serving) as system:
        yield system


@contextmanager
def ollama(program, folder):
    @contextmanager
    def serving():
        with support.serving(program, folder, OLLAMA_MAX_LOADED_MODELS="1") as server:
            for name, path in weights().items() if not (folder / "imported").exists() else ():
                server.add(name, path, parameters={"num_ctx": CONTEXT})
                (folder / "imported").touch()
                os.sync()
            yield server.http

    with Ollama(serving) as system:
        yield system
