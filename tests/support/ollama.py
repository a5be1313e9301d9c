"""A real Ollama of our own, on a free port, with the stand-in models."""

import hashlib
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil
from huggingface_hub import snapshot_download

from tests.support.daemons import until

# As the stand-ins' own template renders, so that both engines see the same tokens.
TEMPLATE = (
    '{{ if ne (index .Messages 0).Role "system" }}<|im_start|>system\n'
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)
# The small stand-in calls no tools by itself, so this template shows it a call to copy,
# and later has it repeat the result.
TOOL_TEMPLATE = (
    "{{ if .Tools }}<|im_start|>system\nTools: {{ range .Tools }}{{ .Function.Name }} {{ end }}"
    "<|im_end|>\n"
    + 2
    * (
        "<|im_start|>user\nWhat is the weather in Paris?<|im_end|>\n<|im_start|>assistant\n"
        '{"name": "weather", "arguments": {"city": "Paris"}}<|im_end|>\n'
    )
    + "{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}{{ range .ToolCalls }}"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}'
    "<|im_end|>\n{{ end }}<|im_start|>assistant\n"
    '{{ range .Messages }}{{ if eq .Role "tool" }}{{ .Content }} I repeat: It is{{ end }}{{ end }}'
)
THINKING_TEMPLATE = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n"
    "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n{{ if .Think }}<think>{{ end }}"
)


def threads():
    """Asked late, as a parallel run divides the cores after it has imported this."""
    cores = psutil.cpu_count(logical=False)
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def end_family(process):
    children = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    process.wait()
    for child in psutil.wait_procs(children, timeout=5)[1]:
        child.kill()


def answers(http, path):
    with suppress(httpx.TransportError):
        return http.get(path)
    return None


class Ollama:
    def __init__(self, program, folder, **variables):
        self.program, self.log, self.process = program, folder / "ollama.log", None
        self.models = folder / "models"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.http = httpx.Client(base_url=self.url, timeout=600, trust_env=False)
        self.variables = variables | {
            "HOME": str(folder),
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(self.models),
            "OLLAMA_NO_CLOUD": "1",
            "HTTPS_PROXY": f"http://127.0.0.1:{free_port()}",  # so that no route leaves the machine
            "NO_PROXY": "",
            "no_proxy": "",
        }

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [self.program, "serve"], env=os.environ | self.variables, stdout=log, stderr=log
            )
        until(lambda: answers(self.http, "/api/version"))

    def stop(self):
        if self.process.poll() is None:
            end_family(self.process)

    def post(self, path, **body):
        return self.http.post(path, json={"stream": False} | body).raise_for_status().json()

    def create(self, name, files, **fields):
        digests = {}
        for file, path in files.items():
            data = path.read_bytes()
            digests[file] = f"sha256:{hashlib.sha256(data).hexdigest()}"
            self.http.post(f"/api/blobs/{digests[file]}", content=data).raise_for_status()
        parameters = {"num_thread": threads()} | fields.pop("parameters", {})
        self.post("/api/create", model=name, files=digests, parameters=parameters, **fields)

    def add(self, name, gguf, **fields):
        self.create(name, {"model.gguf": gguf}, **{"template": TEMPLATE} | fields)

    def derive(self, name, model, **fields):
        """A twin: it has the same weights."""
        self.post("/api/create", model=name, **{"from": model}, **fields)

    def delete(self, name):
        self.http.request("DELETE", "/api/delete", json={"model": name})

    def names(self):
        return sorted(model["name"] for model in self.http.get("/api/tags").json()["models"])

    def add_embedder(self, name):
        wanted = ["*.json", "model.safetensors"]
        root = Path(
            snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=wanted)
        )
        paths = (path for pattern in wanted for path in root.rglob(pattern))
        self.create(name, {str(path.relative_to(root)): path for path in paths})

    def loaded(self):
        return sorted(model["name"] for model in self.http.get("/api/ps").json()["models"])

    def runners(self):
        """Those that hold a model."""
        children = psutil.Process(self.process.pid).children()
        with suppress(psutil.Error):
            return [child for child in children if "--model" in child.cmdline()]
        return self.runners()

    def loads(self):
        return len(re.findall("starting runner.* --model ", self.log.read_text()))

    def empty(self):
        for name in self.loaded():
            self.post("/api/generate", model=name, keep_alive=0)
        until(lambda: not self.loaded() and not self.runners())


class Registry(BaseHTTPRequestHandler):
    """Keeps manifests, and says that it has every blob. So Ollama pulls only what it has pushed."""

    def do_HEAD(self, body=b""):
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self.server.manifests[self.path] = self.rfile.read(int(self.headers["content-length"]))
        self.do_HEAD()

    def do_GET(self):
        if self.path in self.server.manifests:
            return self.do_HEAD(self.server.manifests[self.path])
        return self.send_error(404)

    def log_message(self, *_):
        pass


@contextmanager
def in_a_thread(handler, **attributes):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, address=f"127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serving(program, folder, models=None, **variables):
    ollama = Ollama(program, folder, **variables)
    if models:
        shutil.copytree(models / "blobs", ollama.models / "blobs", copy_function=os.link)
        shutil.copytree(models / "manifests", ollama.models / "manifests")
    try:
        ollama.start()
        yield ollama
    finally:
        ollama.stop()
        ollama.http.close()
