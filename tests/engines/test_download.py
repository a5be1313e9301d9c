import asyncio
import hashlib
import http.server
import threading
from types import SimpleNamespace

import pytest

from tests.support import tiny
from tests.support.daemons import failure
from tests.support.engines import bench, chat

SOURCE = "hf:owner/repo/tiny.gguf"


@pytest.fixture
def hub(tmp_path, models, monkeypatch):
    """A local server that answers as Hugging Face does."""
    files = {"tiny.gguf": models["sliding"].read_bytes()}
    hub = SimpleNamespace(files=files, starts=[], checksum=None, asked=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            hub.asked += 1
            data = files.get(self.path.removeprefix("/owner/repo/resolve/main/"), b"")
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response((206 if start else 200) if data else 404)
            self.send_header("Content-Length", str(len(data) - start))
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
            self.send_header("ETag", f'"{hub.checksum or hashlib.sha256(data).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return data, start

        def do_GET(self):
            data, first = self.do_HEAD()
            hub.starts.append(first)
            for start in range(first, len(data), 1 << 20):
                self.wfile.write(data[start : start + (1 << 20)])
                threading.Event().wait(0.02)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client that is killed
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))
        yield hub
        server.shutdown()


def test_a_download_shows_progress_resumes_after_a_kill_and_happens_once(tmp_path, hub):
    async def until_partly_there(engine):
        preparing = asyncio.ensure_future(engine.prepare())
        while not (await asyncio.wait([preparing], timeout=0.01))[0]:
            seen = engine.status()["download"]
            written = any(path.stat().st_size for path in tmp_path.rglob("*.partial"))
            if written and seen and 0 < seen["done_bytes"] < seen["total_bytes"]:
                return preparing.cancel()
        return False

    with bench(tmp_path, SOURCE, load=False) as engine:
        assert engine.wait(until_partly_there(engine.engine))
    with bench(tmp_path, SOURCE) as engine:
        assert engine.run(chat("Hello.")).outcome == "length"
    assert hub.starts[0] == 0 < hub.starts[1] and not list(tmp_path.rglob("*.partial"))
    hub.asked = 0
    with bench(tmp_path, SOURCE):
        assert hub.asked == 0


def test_every_shard_of_a_split_model_is_fetched_or_the_missing_one_is_named(tmp_path, folder, hub):
    tiny.sliding_window(folder / "split.gguf", split_max_tensors=20)
    first, *middle, last = sorted(folder.glob("split-*.gguf"))
    hub.files |= {shard.name: shard.read_bytes() for shard in (first, *middle)}
    with bench(tmp_path, f"hf:owner/repo/{first.name}", load=False) as engine:
        assert last.name in failure(engine.wait, engine.engine.prepare()).message
    hub.files[last.name] = last.read_bytes()
    with bench(tmp_path, f"hf:owner/repo/{middle[0].name}") as engine:
        assert engine.run(chat("Hello.")).outcome == "length" and len(hub.starts) == 3


def test_a_file_that_is_missing_or_arrives_damaged_is_an_error(tmp_path, hub):
    with bench(tmp_path, "hf:owner/repo/absent.gguf", load=False) as engine:
        assert "cannot download" in failure(engine.wait, engine.engine.prepare()).message
    hub.checksum = "0" * 64
    with bench(tmp_path, SOURCE, load=False) as engine:
        assert "checksum" in failure(engine.wait, engine.engine.prepare()).message
    assert not list(tmp_path.rglob("tiny.gguf")) + list(tmp_path.rglob("*.partial"))
