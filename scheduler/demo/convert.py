"""Turns a SmolLM2 checkpoint (safetensors) into a Q8_0 GGUF file."""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 of the checkpoints)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from scheduler.aliases import Json

CHECKPOINT_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def convert(checkpoint: Path, target: Path) -> None:
    config = _read_json(checkpoint / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config)
    add_tokenizer(writer, checkpoint)
    _add_tensors(writer, checkpoint / "model.safetensors", config)
    finish(writer)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Path) -> None:
    tokenizer = _read_json(checkpoint / "tokenizer.json")
    config = _read_json(checkpoint / "tokenizer_config.json")
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[config["bos_token"]])
    writer.add_eos_token_id(ids[config["eos_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(config["chat_template"])


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tensors(writer: gguf.GGUFWriter, weights: Path, config: Json) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {
        "q_proj": config["num_attention_heads"],
        "k_proj": config["num_key_value_heads"],
    }
    q8 = gguf.GGMLQuantizationType.Q8_0
    with safe_open(weights, framework="numpy") as tensors:
        for source_name in sorted(tensors.keys()):
            tensor = tensors.get_tensor(source_name).astype(np.float32)
            if heads := rotary_heads.get(source_name.split(".")[-2]):
                tensor = _pair_rotary_rows(tensor, heads)
            name = names.get_name(source_name, try_suffixes=[".weight"])
            assert name is not None, source_name
            if tensor.ndim == 1:
                writer.add_tensor(name, tensor)
            else:
                writer.add_tensor(name, gguf.quantize(tensor, q8), raw_dtype=q8)


def _pair_rotary_rows(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    halves = matrix.reshape(heads, 2, -1, matrix.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(matrix.shape)


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
