"""A double of Ollama 0.40. It follows its rules on runners, cuts and errors, and writes no text.

Runners are keyed by weights. One is reloaded when a request's runner options, `shift` or `runner`
differ, unless both left the context to Ollama. A word is a token. Words in a prompt steer it:
`silent=SECONDS`, `repeat`, and `crash`.
"""

import json
import re
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from threading import Event

from scheduler.engines.settings import ollama_name
from tests.support.ollama import in_a_thread

RUNNER_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "num_thread", "draft_num_predict")
LARGEST_CONTEXT = 50_000
MODELS = {
    "gemma:latest": {"blob": "a"},
    "nomic:latest": {"blob": "b", "capabilities": ["embedding"]},
    "decider:latest": {"blob": "c", "capabilities": ["decision"]},
    "ranker:latest": {"blob": "d", "capabilities": ["rerank"]},
    "mlx:latest": {"blob": None},
    "far:latest": {"blob": None, "remote_host": "https://cloud.example"},
}


class Refusal(Exception):
    """A status, and a message."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        body, state = json.loads(data or "{}"), self.server
        state.requests.append((self.path, body))
        state.thawed.wait()
        route = getattr(self, re.sub(r"\W", "_", self.path), None)
        try:
            reply, status = (route(body), 200) if route else ("404 page not found", 404)
        except Refusal as refusal:
            status, message = refusal.args
            reply = {"error": {"message": message} if "/v1/chat" in self.path else message}
        except (AttributeError, KeyError, TypeError) as error:
            reply, status = {"error": f"cannot read the request: {error}"}, 400
        is_stream = isinstance(reply, list)
        lines = reply if is_stream else [reply]
        text = "".join(one if isinstance(one, str) else f"{json.dumps(one)}\n" for one in lines)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-type", f"application/{'x-ndjson' if is_stream else 'json'}")
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass

    def model(self, body, key="model"):
        if (name := ollama_name(body.get(key, ""))) not in self.server.models:
            raise Refusal(404, f"model '{body.get(key, '')}' not found")
        return name, self.server.models[name]

    def listing(self, name, model):
        remote = {"remote_host": model["remote_host"]} if "remote_host" in model else {}
        size = model.get("size", 10**8)
        return {"name": name, "digest": str(hash(repr(model))), "size": size} | remote

    def run(self, body, capability):
        """Returns the runner's context."""
        (name, model), state = self.model(body), self.server
        if "remote_host" in model:
            return 10**6
        if capability not in model.get("capabilities", ["completion"]):
            raise Refusal(400, f"{name} does not support this")
        given = model.get("parameters", {}) | body.get("options", {})
        options = {key: given[key] for key in RUNNER_OPTIONS if key in given}
        options = {"num_ctx": state.default_context} | options
        options |= {"shift": body.get("shift", True), "runner": body.get("runner")}
        runner = state.runners.get(key := model["blob"] or name)
        if runner is None or (model["blob"] and runner["options"] != options):
            state.runners.pop(key, None)
            if options["num_ctx"] > LARGEST_CONTEXT:
                raise Refusal(500, "model requires 9 GiB but only 8 GiB are available")
            state.loads.append((name, options["num_ctx"]))
            runner = state.runners[key] = {"options": options, **self.listing(name, model)}
            runner["size"] = model.get("listed", runner["size"])
        return runner["options"]["num_ctx"] if model["blob"] else 10**6

    def write(self, body, text):
        context, words = self.run(body, "completion"), len(text.split())
        if words > context and body.get("truncate") is False:
            raise Refusal(400, f"request ({words} tokens) exceeds the available context size")
        if body.get("_debug_render_only"):
            kept = [turn["content"] for turn in body["messages"]]
            while len(kept) > 1 and len(" ".join(kept).split()) > context:
                kept.pop(0)
            return {"_debug_info": {"rendered_template": " ".join(kept)}}
        time.sleep(float(re.search(r"silent=([\d.]+)|$", text)[1] or 0))
        if "crash" in text:
            self.connection.shutdown(2)
        if "repeat" in text and body.get("stream") is False:
            raise Refusal(500, "prediction aborted, token repeat limit reached")
        odds = [{"token": "Yes", "logprob": -0.1}, {"token": "No", "logprob": -3}]
        last = {"model": body["model"], "done": True, "prompt_eval_count": min(words, context)}
        last |= {"logprobs": [odds[0] | {"top_logprobs": odds}], "future": body.get("future")}
        if "repeat" in text:
            last = {"error": "prediction aborted, token repeat limit reached"}
        return last if body.get("stream") is False else [{"response": "a", "done": False}, last]

    def _api_generate(self, body):
        if body.get("keep_alive") == 0 and not body.get("prompt"):
            name, model = self.model(body)
            self.server.runners.pop(model["blob"] or name, None)
            return {"done": True}
        return self.write(body, body.get("prompt", ""))

    def _api_chat(self, body):
        return self.write(body, " ".join(turn["content"] for turn in body["messages"]))

    def _v1_chat_completions(self, body):
        self._api_chat({"model": body["model"], "messages": body["messages"]})
        return {"model": body["model"], "choices": []}

    def _api_embed(self, body):
        self.run(body, "embedding")
        return {"embeddings": [[1.0]] if "input" in body else []}

    def _v1_systemone(self, body):
        self.run({"model": body["model"]}, "decision")
        answers = {name: {"type": "noul", "noul": 0.9} for name in body["questions"]}
        return {"model": body["model"], "answers": answers}

    def _api_rerank(self, body):
        """A route that no Ollama has yet."""
        self.run(body, "rerank")
        return {"model": body["model"], "results": [1]}

    def _api_version(self, _):
        return {"version": self.server.version}

    def _api_tags(self, _):
        return {"models": [self.listing(*one) for one in list(self.server.models.items())]}

    def _api_ps(self, _):
        runners = list(self.server.runners.values())
        return {"models": [one | {"context_length": one["options"]["num_ctx"]} for one in runners]}

    def _api_show(self, body):
        name, model = self.model(body)
        return {
            "modelfile": f"FROM /blobs/{model['blob']}" if model["blob"] else f"FROM {name}",
            "parameters": "\n".join(f"{k}  {v}" for k, v in model.get("parameters", {}).items()),
            "details": {"format": "gguf" if model["blob"] else "safetensors"},
            "capabilities": model.get("capabilities", ["completion"]),
            "tensors": model.get("tensors"),
        }

    def _api_create(self, body):
        made = self.model(body, "from")[1] | {"parameters": body.get("parameters", {})}
        self.server.models[ollama_name(body["model"])] = made
        return {"status": "success"}

    def _api_copy(self, body):
        self.server.models[ollama_name(body["destination"])] = self.model(body, "source")[1]
        return ""

    def _api_pull(self, body):
        name, model = self.model(body)
        self.server.models[name] = model | {"blob": f"new-{model['blob']}"}
        return [{"status": "pulling manifest"}, {"status": "success"}]

    def _api_delete(self, body):
        del self.server.models[self.model(body)[0]]
        return ""


@contextmanager
def todays_ollama():
    state = {"models": dict(MODELS), "runners": {}, "loads": [], "requests": []}
    state["version"] = "0.40.0"
    with in_a_thread(Handler, **state, default_context=4096, thawed=Event()) as server:
        server.thawed.set()
        yield server
