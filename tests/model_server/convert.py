"""Downloads a small chat model and writes it in llama.cpp's format: python convert.py FILE.gguf

scripts/setup-runtimes runs this, in an environment that has its imports.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy
import safetensors
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name):
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = json.loads(download("tokenizer.json"))
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in sorted(safetensors.deserialize(download("model.safetensors"))):
        weights = numpy.frombuffer(stored["data"], ml_dtypes.bfloat16).reshape(stored["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Hugging Face rotates the two halves of a head against each other, and llama.cpp neighbouring rows.
            halves = weights.reshape(-1, 2, head_size // 2, config["hidden_size"])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        precision = numpy.float32 if weights.ndim == 1 else numpy.float16
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights.astype(precision))


if __name__ == "__main__":
    config = json.loads(download("config.json"))
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    for add in (add_shape, add_tokenizer, add_weights):
        add(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
