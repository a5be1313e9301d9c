"""A random model of the size that users run: 4.3 billion parameters."""

import random
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import gguf
import numpy as np

from benchmarks import workloads
from benchmarks.command_line import run_figures
from benchmarks.systems import fresh
from benchmarks.workloads import timed
from scheduler.demo import convert, standins
from scheduler.engines.prefixes.snapshots import SnapshotFolder
from scheduler.errors import HotseatError
from scheduler.memory import pagecache
from scheduler.units import GIB, size
from tests.support.daemons import chat, running, send_only, until
from tests.support.prose import prose

LARGE = {"layers": 36, "width": 3072, "hidden": 9728, "heads": 24, "shared_heads": 8}
SMALL = {"layers": 1, "width": 128, "hidden": 128, "heads": 1, "shared_heads": 1}
HEAD, VOCABULARY = 128, 49152


@contextmanager
def random_model(layers, width, hidden, heads, shared_heads):
    """Plain attention in every layer, which makes the largest snapshots."""
    q8, rng = gguf.GGMLQuantizationType.Q8_0, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "model.gguf"), "llama")
        writer.add_context_length(32768)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(hidden)
        writer.add_block_count(layers)
        writer.add_head_count(heads)
        writer.add_head_count_kv(shared_heads)
        writer.add_layer_norm_rms_eps(1e-6)
        convert.add_tokenizer(writer, standins.checkpoint(standins.SMALLER))

        def matrix(rows, columns):
            return gguf.quantize(rng.standard_normal((rows, columns), np.float32) / 50, q8)

        shapes = dict.fromkeys(("attn_q", "attn_output"), (width, width))
        shapes |= dict.fromkeys(("attn_k", "attn_v"), (shared_heads * HEAD, width))
        shapes |= dict.fromkeys(("ffn_gate", "ffn_up"), (hidden, width)) | {
            "ffn_down": (width, hidden)
        }
        block = {name: matrix(*shape) for name, shape in shapes.items()}
        writer.add_tensor("token_embd.weight", matrix(VOCABULARY, width), raw_dtype=q8)
        writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
        for layer in range(layers):
            for name in ("attn_norm", "ffn_norm"):
                writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
            for name, values in block.items():
                writer.add_tensor(f"blk.{layer}.{name}.weight", values, raw_dtype=q8)
        convert.finish(writer)
        yield path


def snapshots_of(system):
    return SnapshotFolder(system.daemon.config.parent / "state/snapshots", 0, 0, 0)


def lifecycle():
    with random_model(**LARGE) as path:
        models = {
            "generator": {"source": path},
            "judge": {"source": standins.standin(standins.SMALLER)},
        }
        print(f"file: {size(path.stat().st_size)}; still cached: {pagecache.evict(path)}")
        with fresh(models=models) as system:
            client = system.daemon.client

            def reply(title, number):
                seconds = timed(workloads.write, system, workloads.REPLY_WORDS, 0, number, 4)
                model = client.status()["models"]["generator"]
                print(f"{title}: {seconds:.1f} s; {model['costs']}", flush=True)
                return model

            model = reply("cold load and a 1,400-token prompt", 0)
            print(f"estimate {size(model['estimate_bytes'])}, peak {size(model['needed_bytes'])}")
            print(f"snapshot: {size(snapshots_of(system).written_today())}")
            workloads.judgment(system, "judge", 0, 0)
            reply("after a switch", 1)
            long = chat(prose(2000, 1))
            with send_only(system.daemon, "/v1/chat/completions", long):
                running(system.daemon)
                time.sleep(1)
            freed_s = timed(until, lambda: not client.status()["running"])
            print(f"a hang-up frees the seat in {freed_s:.2f} s")
            began_s = time.perf_counter()
            try:
                client.chat(long | {"hotseat": {"deadline_s": 2}})
            except HotseatError as error:
                print(f"a 2 s deadline: {error.fault} after {time.perf_counter() - began_s:.2f} s")
            with send_only(system.daemon, "/v1/chat/completions", long):
                running(system.daemon)
                urgent = chat("Hi.", max_tokens=1, hotseat={"priority": "interactive"})
                print(f"an urgent token during a long prompt: {timed(client.chat, urgent):.2f} s")


def wear():
    """Simulated: an agent's day with no pauses, on a model whose snapshots are 288 times smaller.

    The caps are scaled down, and the bytes written scaled up. Each hour has 12 replies, 12 notes,
    7 comments and 23 judgments. A system prompt ends in a part that changes every so many uses.
    """
    times = LARGE["layers"] * LARGE["shared_heads"]
    hour = [2100] * 12 + [880] * 12 + [4000] * 7 + [None] * 23
    caps = {"size": 4 * GIB // times, "writes_per_day": 20 * GIB // times}
    with random_model(**SMALL) as path:
        models = {"generator": {"source": path, "context": 8192}}
        for title, uses in (
            ("never", 10**9),
            ("every 100 uses", 100),
            ("every 3 uses", 3),
            ("each time", 1),
        ):
            rng, counts = random.Random(0), dict.fromkeys(hour, 0)
            with fresh(models=models, judge=None, snapshots=caps) as system:
                for number, words in enumerate(
                    kind for _ in range(24) for kind in rng.sample(hour, len(hour))
                ):
                    counts[words] += 1
                    own = prose(100, "domain")
                    if words:
                        changing = prose(words // 2, f"{words} {counts[words] // uses}")
                        own = f"{prose(words // 2, words)} {changing}"
                    system.write(own, prose(50, f"post {number}"), 1)
                print(
                    f"changing {title}: {size(snapshots_of(system).written_today() * times)}",
                    flush=True,
                )


if __name__ == "__main__":
    run_figures(__doc__, (lifecycle, wear))
