"""hotseat and its peers behind one interface: same weights, threads, context and prompts."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import psutil

from scheduler.demo import standins
from scheduler.judging.questions import Noul
from scheduler.judging.ready_formats import FORMATS
from scheduler.judging.templates import State
from scheduler.launch import launch, write_settings

CONTEXT = 4096
THREADS = psutil.cpu_count(logical=False)
NO_END = {"2": -100}  # bans the stand-ins' end of turn, so that every reply has its full length
OLLAMA_TEMPLATE = (
    '{{ if ne (index .Messages 0).Role "system" }}<|im_start|>system\n'
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)


def weights():
    return {
        "generator": standins.standin(standins.LARGER),
        "judge": standins.standin(standins.SMALLER),
    }


def read_of(state, instructions):
    question = Noul(instructions=instructions)
    return FORMATS["chat"].read(State(state), question, question.options())


def conversation(system, user):
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


class System:
    """`judge` and `write` count the tokens, to show that every system did the same work."""

    def __init__(self):
        self.tokens_in = self.tokens_out = 0

    def count(self, tokens_in, tokens_out):
        self.tokens_in += tokens_in
        self.tokens_out += tokens_out


class Hotseat(System):
    def __init__(self, daemon):
        super().__init__()
        self.daemon = daemon

    def judge(self, model, state, questions, **options):
        asked = {f"q{n}": {"type": "noul", "instructions": q} for n, q in enumerate(questions)}
        request = {"model": model, "state": state, "questions": asked, "hotseat": options}
        reply = self.daemon.client.judge(request)
        self.count(reply["usage"]["input_tokens"], len(reply["answers"]))
        return reply

    def write(self, system, user, tokens):
        request = {"messages": conversation(system, user), "temperature": 0, "logit_bias": NO_END}
        usage = self.daemon.client.chat(request | {"max_tokens": tokens})["usage"]
        self.count(usage["prompt_tokens"], usage["completion_tokens"])


class Peer(System):
    def __init__(self, http):
        super().__init__()
        self.http = http

    def judge(self, model, state, questions, **options):
        for question in questions:
            text = "".join(read_of(state, question).prompt.texts())
            self.chat(model, [{"role": "user", "content": text}], 1, logprobs=True, top_logprobs=20)

    def write(self, system, user, tokens):
        self.chat("generator", conversation(system, user), tokens)

    def post(self, path, body):
        return self.http.post(path, json=body).raise_for_status().json()


class LlamaServer(Peer):
    def chat(self, model, messages, tokens, **fields):
        body = {"model": model, "messages": messages, "max_tokens": tokens, "temperature": 0}
        usage = self.post("/v1/chat/completions", body | {"ignore_eos": tokens > 1} | fields)[
            "usage"
        ]
        self.count(usage["prompt_tokens"], usage["completion_tokens"])


class Ollama(Peer):
    def chat(self, model, messages, tokens, **fields):
        options = {"num_predict": tokens, "temperature": 0}
        body = {"model": model, "messages": messages, "stream": False, "options": options}
        reply = self.post("/api/chat", body | fields)
        self.count(reply["prompt_eval_count"], reply["eval_count"])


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
def hotseat(folder, context=CONTEXT):
    models = {name: {"source": path, "context": context} for name, path in weights().items()}
    roles = {"generator": "generator", "judge": "judge"}
    settings = roles | {"memory": {"residency": "one"}, "models": models}
    with launch(write_settings(folder, settings)) as daemon:
        yield Hotseat(daemon)


@contextmanager
def bare(folder):
    system = Bare()
    yield system
    system.model.close()


@contextmanager
def llama_server(program, flags, folder):
    for name, path in weights().items():
        (folder / f"{name}.gguf").symlink_to(path)
    port = free_port()
    command = [program, "--models-dir", folder, "--models-max", 1, "-c", CONTEXT, "-t", THREADS]
    with serving([*command, "--offline", "--port", port, *flags], port, folder, {}) as http:
        yield LlamaServer(http)


@contextmanager
def ollama(program, folder):
    port = free_port()
    variables = {
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_MAX_LOADED_MODELS": "1",
    }
    with serving([program, "serve"], port, folder, variables) as http:
        for name, path in weights().items():
            (folder / "Modelfile").write_text(
                f'FROM {path}\nTEMPLATE """{OLLAMA_TEMPLATE}"""\n'
                f"PARAMETER num_thread {THREADS}\nPARAMETER num_ctx {CONTEXT}\n"
            )
            create = [program, "create", name, "-f", folder / "Modelfile"]
            subprocess.run(create, env=os.environ | variables, check=True, capture_output=True)
        os.sync()
        yield Ollama(http)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def serving(command, port, folder, variables):
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | variables, stdout=log, stderr=log
        )
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False
        ) as http:
            for _ in range(300):
                try:
                    http.get("/v1/models")
                    break
                except httpx.TransportError:
                    time.sleep(0.1)
            yield http
    finally:
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        process.wait()
        for child in psutil.wait_procs(children, timeout=5)[1]:
            child.kill()
