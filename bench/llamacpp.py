"""A Llama of ours in llama.cpp, through its C interface, with the matrices in bfloat16."""

import weakref
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.case import Array, dtypeOf
from bench.libraries import gguf, llama_cpp
from gpublas._backends.cpu.cores import usableCores


def _tensors(trunk: Any) -> Iterator[tuple[str, Array]]:
    """By GGUF's names. A matrix has a row for each output."""
    yield from (("token_embd", trunk.tokens.W.get()), ("output_norm", trunk.norm.scale.get()))
    for index, block in enumerate(trunk.blocks):
        layer = block.attention
        linears = {"attn_q": layer.query, "attn_k": layer.key, "attn_v": layer.value, "attn_output": layer.output}
        linears |= {"ffn_gate": block.gate, "ffn_up": block.up, "ffn_down": block.down}
        for name, linear in linears.items():
            W = linear.W.get().T
            if name in ("attn_q", "attn_k"):  # it rotates neighbours together, and we a head's two halves
                W = W.reshape(-1, 2, layer.headSize // 2, trunk.size).swapaxes(1, 2).reshape(W.shape)
            yield f"blk.{index}.{name}", W
        yield f"blk.{index}.attn_norm", block.attentionNorm.scale.get()
        yield f"blk.{index}.ffn_norm", block.mlpNorm.scale.get()


def _write(net: Any, path: Path) -> None:
    writer, block = gguf.GGUFWriter(path, "llama"), net.trunk.blocks[0]
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(net.vocabsize)
    writer.add_context_length(net.context)
    writer.add_block_count(len(net.trunk.blocks))
    writer.add_embedding_length(block.size)
    writer.add_feed_forward_length(block.hidden)
    writer.add_head_count(block.heads)
    writer.add_head_count_kv(block.kvHeads)
    writer.add_rope_freq_base(block.rotary)
    writer.add_layer_norm_rms_eps(block.epsilon)
    for name, host in _tensors(net.trunk):
        if host.ndim == 1:
            writer.add_tensor(f"{name}.weight", host)
        else:
            bits = np.ascontiguousarray(host, dtypeOf("bfloat16")).view(np.uint8)
            writer.add_tensor(f"{name}.weight", bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Llama:
    def __init__(self, net: Any) -> None:
        self._vocabsize = net.vocabsize
        import_module("llama_cpp._logger").set_verbose(False)
        llama_cpp.llama_backend_init()
        with TemporaryDirectory(prefix="gpublas-bench-") as folder:
            _write(net, path := Path(folder, "model.gguf"))
            model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        if not model:
            raise ValueError("llama.cpp did not load the model")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = net.context, usableCores(), usableCores()
        self._context = llama_cpp.llama_init_from_model(model, settings)
        self._batch = llama_cpp.llama_batch_init(net.context, 0, 1)
        weakref.finalize(self, llama_cpp.llama_model_free, model)
        weakref.finalize(self, llama_cpp.llama_free, self._context)
        weakref.finalize(self, llama_cpp.llama_batch_free, self._batch)

    def _read(self, ids: list[int], start: int, outputs: int) -> Array:
        """The logits of the last `outputs` tokens, which last until the next call."""
        if not start:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
        batch = self._batch
        batch.n_tokens = len(ids)
        for index, token in enumerate(ids):
            batch.token[index], batch.pos[index] = token, start + index
            batch.n_seq_id[index], batch.seq_id[index][0], batch.logits[index] = 1, 0, index >= len(ids) - outputs
        if status := llama_cpp.llama_decode(self._context, batch):
            raise ValueError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), (outputs, self._vocabsize))

    def logitsOf(self, text: list[int]) -> Array:
        return self._read(text, 0, len(text)).copy()

    def generate(self, prompt: list[int], count: int) -> list[int]:
        new = [int(self._read(prompt, 0, 1).argmax())]
        for start in range(len(prompt), len(prompt) + count - 1):
            new.append(int(self._read(new[-1:], start, 1).argmax()))
        return new
