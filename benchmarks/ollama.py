"""hotseat in front of a real Ollama."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, stdev

import numpy as np
from scipy.stats import spearmanr

from benchmarks import public, systems, workloads
from benchmarks.command_line import run_figures
from tests.support import ollama as support
from tests.support.prose import prose


@contextmanager
def stack(program):
    """The larger stand-in is `generator` in Ollama, and `judge` in llama.cpp."""
    weights, listen = systems.weights()["generator"], f"127.0.0.1:{support.free_port()}"
    models = {"generator": {"engine": "ollama", "name": "generator"}, "judge": {"source": weights}}
    with tempfile.TemporaryDirectory() as folder, support.serving(program, Path(folder)) as server:
        server.add("generator", weights, parameters={"num_ctx": systems.CONTEXT})
        with systems.fresh(models=models, listen=listen, ollama={"url": server.url}) as system:
            system.judge("generator", "The first loads the model.", ["Is it?"])
            yield system, server, f"http://{listen}"


def one_state(ollama):
    with stack(ollama) as (system, _, _):
        for count in (1, 54):
            questions = [f"Is it true that {prose(11, n).lower()[:-1]}?" for n in range(count)]
            seconds = workloads.timed(system.judge, "generator", prose(400, count), questions)
            print(f"{count} questions on a new state of 400 words: {seconds:.2f} s")


def agreement(ollama, boolq):
    """The control is llama.cpp against itself, with sums in another order: flash attention on."""
    rows = public.boolq(boolq)[:200]
    with stack(ollama) as (system, _, _):
        ollamas, ours = (
            [system.judge(model, row["state"], [row["instructions"]])[0] for row in rows]
            for model in ("generator", "judge")
        )
    print(f"P(yes) has a standard deviation of {stdev(ours):.4f} over these rows")
    for name, other in (("Ollama", ollamas), ("control", list(with_flash_attention(rows)))):
        shifts = [abs(first - second) for first, second in zip(ours, other, strict=True)]
        print(f"{name}: Spearman {spearmanr(ours, other).statistic:.4f}", end=", ")
        print(f"mean shift {mean(shifts):.4f}, largest {max(shifts):.4f}")


def with_flash_attention(rows):
    import llama_cpp

    from scheduler.engines.llamacpp.worker import llama, prompts, weights

    class Flash(llama.Llama):
        def _context_params(self):
            params = super()._context_params()
            params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
            return params

    model = Flash(weights.Weights(systems.weights()["generator"]), systems.CONTEXT)
    prompter, step = prompts.Prompter(model.vocabulary), llama.LONG_STEP_TOKENS
    for row in rows:
        read = systems.read_of(row["state"], row["instructions"])
        tokens = prompter.tokenize(read.prompt).tokens
        model.clear()
        for start in range(0, len(tokens), step):
            model.decode(tokens[start : start + step], start, want_logits=True)
        shares = np.exp(llama.log_softmax(model.logits()))
        yes, no = (
            shares[list({model.vocabulary.single_token(word) for word in label} - {None})].sum()
            for label in read.labels
        )
        yield float(yes / (yes + no))


def intents(ollama, banking):
    rows, question = public.banking(banking)
    with stack(ollama) as (system, _, _):
        for model in ("generator", "judge"):
            requests = (
                {"model": model, "state": row["state"], "questions": {"q": question}}
                for row in rows[:20]
            )
            answers = [system.daemon.client.judge(request)["answers"]["q"] for request in requests]
            right = sum(
                one["choice"] == row["label"] for one, row in zip(answers, rows, strict=False)
            )
            bounded = mean(len(one["hotseat"].get("missing_labels", ())) for one in answers)
            print(
                f"{model}: {right} of {len(answers)} right; {bounded:.1f} labels bounded",
                flush=True,
            )


if __name__ == "__main__":
    figures = (one_state, agreement, intents)
    run_figures(__doc__, figures, ollama="the program", **public.PATHS)
