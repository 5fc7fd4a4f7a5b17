"""Write a Llama-style checkpoint with a byte-pair tokenizer in the format that llama-server reads."""

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer


def _interleave_rotary(weight, head_dim):
    """transformers keeps each head's rotary pairs in two halves, and llama.cpp keeps them side by side."""
    return weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def write_gguf(hub_id, path):
    model = AutoModelForCausalLM.from_pretrained(hub_id)
    tokenizer = AutoTokenizer.from_pretrained(hub_id)
    tokenizer.save_pretrained(path.parent)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    token_types = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    for field, value in {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": config.rope_parameters["rope_theta"],
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": tokens,
        "token_types": [token_types[token_id in tokenizer.added_tokens_decoder] for token_id in range(len(tokens))],
        "add_bos_token": False,
    }.items():
        getattr(writer, f"add_{field}")(value)
    gguf.SpecialVocab(path.parent, load_merges=True).add_to_gguf(writer)

    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.requires_grad_(False).named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = _interleave_rotary(weight, config.head_dim)
        writer.add_tensor(
            names.get_name(name, [".weight"]), (weight.half() if weight.ndim == 2 else weight.float()).numpy()
        )
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
