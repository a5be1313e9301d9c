"""The formats that come with hotseat. Any change to one needs a higher version."""

from string import ascii_uppercase

from scheduler.judging.formats import Format

CHAT_STATE = 'Text: "{{ state }}"'
CHAT_QUESTION = (
    '{{ instructions or "Which of these applies?" }}'
    '{% if type == "noul" %}'
    "{% for option in options if option.text %}\n{{ option.label }}: {{ option.text }}"
    "{% if loop.last %}\n{% endif %}{% else %} {% endfor %}Answer Yes or No."
    "{% else %}"
    "{% for option in options %}\n{{ option.label }}. "
    '{% if type == "choice" %}{{ option.id }}{% if option.text %}: {% endif %}{% endif %}'
    "{{ option.text }}{% endfor %}\nAnswer with the letter only."
    "{% endif %}"
)


def _qwen3_turn(system: str, user: str) -> str:
    return (
        f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{user}<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )


# JevK5's interface, which must match to the byte: github.com/allebee/jevk5 (Apache-2.0), whose
# prompt comes from SemIf (MIT).
JEVK5 = Format(
    version=2,
    raw=True,
    prompt=_qwen3_turn(
        "Apply the supplied criterion to the supplied evidence. Choose exactly one listed option. "
        "Respond with only its uppercase letter, with no explanation or reasoning.",
        '{"evidence": {{ state | json }}, "criterion": {{ instructions | json }}, "options": ['
        "{% for option in options %}"
        '{% set default = "The proposition is " ~ option.id ~ "." if type == "noul" '
        "else option.id %}"
        '{"letter": "{{ option.label }}", '
        '"description": {{ (option.id ~ ": " ~ (option.text or default)) | json }}}'
        "{% if not loop.last %}, {% endif %}{% endfor %}]}",
    ),
    yes_no=(("A",), ("B",)),
    labels=tuple((letter,) for letter in ascii_uppercase[:16]),
    temperature=1.22,
    knockout_temperature=0.93,
    larger_groups_first=True,
)

# From the model card of Qwen/Qwen3-Reranker-0.6B (Apache-2.0).
QWEN3_RERANKER = Format(
    version=1,
    raw=True,
    prompt=_qwen3_turn(
        "Judge whether the Document meets the requirements based on the Query and the Instruct "
        'provided. Note that the answer can only be "yes" or "no".',
        "<Instruct>: {{ instruction }}\n<Query>: {{ state }}\n<Document>: {{ instructions }}",
    ),
    instruction="Given a web search query, retrieve relevant passages that answer the query",
    questions=("noul",),
    noul_criteria=False,
    yes_no=(("yes",), ("no",)),
)

FORMATS = {
    # With the state first, every question about it reuses it.
    "chat": Format(version=1, prompt=f"{CHAT_STATE}\n\n{CHAT_QUESTION}"),
    "chat-question-first": Format(version=1, prompt=f"{CHAT_QUESTION}\n\n{CHAT_STATE}"),
    "jevk5": JEVK5,
    "jevk5-2b": JEVK5.model_copy(update={"temperature": 1.42, "knockout_temperature": 0.77}),
    "qwen3-reranker": QWEN3_RERANKER,
}
