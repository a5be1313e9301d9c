"""Tiny random models of the real generator's and judge's kinds, with a real tokenizer."""

import gguf
import numpy as np

from scheduler.demo import convert, standins

# Narrower than this, quantisation hides the rounding differences that real models amplify.
WIDTH, HIDDEN, LAYERS, HEADS, HEAD, VOCABULARY, WINDOW = 512, 1024, 4, 8, 64, 49152, 48


class Builder:
    def __init__(
        self,
        path,
        architecture,
        seed,
        tokenizer=None,
        after_attention="post_attention_norm",
        **splitting,
    ):
        self.writer = writer = gguf.GGUFWriter(path, architecture, **splitting)
        self.rng = np.random.default_rng(seed)
        writer.add_context_length(65536)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(HIDDEN)
        writer.add_block_count(LAYERS)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(1)
        writer.add_key_length(HEAD)
        writer.add_value_length(HEAD)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_rope_freq_base(10000)
        convert.add_tokenizer(writer, tokenizer or standins.checkpoint(standins.SMALLER))
        self.matrix("token_embd", VOCABULARY, WIDTH)
        self.ones("output_norm.weight", WIDTH, 0.3)
        for layer in range(LAYERS):
            self.matrix(f"blk.{layer}.ffn_gate", HIDDEN, WIDTH)
            self.matrix(f"blk.{layer}.ffn_up", HIDDEN, WIDTH)
            self.matrix(f"blk.{layer}.ffn_down", WIDTH, HIDDEN)
            self.ones(f"blk.{layer}.attn_norm.weight", WIDTH)
            self.ones(f"blk.{layer}.{after_attention}.weight", WIDTH)

    def matrix(self, name, rows, columns):
        """Weights this large make the output depend on the context, so a wrong cache shows."""
        values = self.rng.normal(0, 0.3, (rows, columns)).astype(np.float32)
        if columns % 32:
            self.writer.add_tensor(f"{name}.weight", values)
        else:
            q8 = gguf.GGMLQuantizationType.Q8_0
            self.writer.add_tensor(f"{name}.weight", gguf.quantize(values, q8), raw_dtype=q8)

    def ones(self, name, length, times=1.0):
        self.writer.add_tensor(name, np.full(length, times, np.float32))

    def attention(self, layer, queries=1):
        self.matrix(f"blk.{layer}.attn_q", HEADS * HEAD * queries, WIDTH)
        self.matrix(f"blk.{layer}.attn_k", HEAD, WIDTH)
        self.matrix(f"blk.{layer}.attn_v", HEAD, WIDTH)
        self.matrix(f"blk.{layer}.attn_output", WIDTH, HEADS * HEAD)
        self.ones(f"blk.{layer}.attn_q_norm.weight", HEAD, 0.5)
        self.ones(f"blk.{layer}.attn_k_norm.weight", HEAD, 0.5)


def plain(path, seed=1):
    """Qwen3: attention over the whole context, in every layer."""
    model = Builder(path, "qwen3", seed, after_attention="ffn_norm")
    for layer in range(LAYERS):
        model.attention(layer)
    convert.finish(model.writer)
    return path


def sliding_window(path, seed=1, tokenizer=None, embeds=False, **splitting):
    """Gemma 4."""
    model = Builder(path, "gemma4", seed, tokenizer, **splitting)
    writer = model.writer
    if embeds:
        writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_sliding_window(WINDOW)
    writer.add_array("gemma4.attention.sliding_window_pattern", [True, False, True, True])
    writer.add_uint32("gemma4.embedding_length_per_layer_input", 0)
    writer.add_uint32("gemma4.attention.key_length_swa", HEAD)
    writer.add_uint32("gemma4.attention.value_length_swa", HEAD)
    model.ones("rope_freqs.weight", HEAD // 2)
    for layer in range(LAYERS):
        model.attention(layer)
        model.ones(f"blk.{layer}.ffn_norm.weight", WIDTH)
        model.ones(f"blk.{layer}.post_ffw_norm.weight", WIDTH)
    convert.finish(writer)
    return path


def recurrent(path, seed=1):
    """Qwen3.5: three recurrent layers to one of attention."""
    model = Builder(path, "qwen35", seed)
    writer = model.writer
    writer.add_rope_dimension_count(HEAD)
    writer.add_rope_dimension_sections([6, 5, 5, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(HEADS * HEAD)
    writer.add_ssm_state_size(HEAD)
    writer.add_ssm_time_step_rank(HEADS)
    writer.add_ssm_group_count(HEADS)
    model.attention(LAYERS - 1, queries=2)
    for layer in range(LAYERS - 1):
        model.matrix(f"blk.{layer}.attn_qkv", 3 * HEADS * HEAD, WIDTH)
        model.matrix(f"blk.{layer}.attn_gate", HEADS * HEAD, WIDTH)
        model.matrix(f"blk.{layer}.ssm_conv1d", 3 * HEADS * HEAD, 4)
        model.matrix(f"blk.{layer}.ssm_beta", HEADS, WIDTH)
        model.matrix(f"blk.{layer}.ssm_alpha", HEADS, WIDTH)
        model.matrix(f"blk.{layer}.ssm_out", WIDTH, HEADS * HEAD)
        model.ones(f"blk.{layer}.ssm_dt.bias", HEADS, 0.1)
        model.ones(f"blk.{layer}.ssm_a", HEADS, -0.02)
        model.ones(f"blk.{layer}.ssm_norm.weight", HEAD)
    convert.finish(writer)
    return path
