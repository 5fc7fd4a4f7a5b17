"""Small encoders and backbones with random weights, and a word-level tokenizer for the sample."""

import re

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from protonbs import load_sample

SPECIAL_TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]  # RoBERTa and MPNet want padding at 1


def save_tiny_encoder(architecture, directory, seed=0):
    vocabulary = SPECIAL_TOKENS + sorted(
        {word for text in load_sample().text for word in re.findall(r"[^\W_]+(?:'[^\W_]+)*", text.lower())}
    )
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(vocabulary)}, "[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(directory)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_attention_heads=4,
        num_hidden_layers=3,
        intermediate_size=48,
        max_position_embeddings=130,
        pad_token_id=1,
        initializer_range=0.2,
        **({"local_attention": 4} if architecture == "modernbert" else {}),
    )
    torch.manual_seed(seed)
    model = AutoModel.from_config(config)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):  # biases start at zero, where a mistake in folding them would not show
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(directory)
    return str(directory)


def save_tiny_backbone(architecture, directory, seed=0):
    sizes = {
        # With 8 channels, PyTorch 2.13 crashes in the backward pass of a strided 1 x 1 convolution.
        "resnet": {"embedding_size": 16, "hidden_sizes": [16] * 4, "depths": [1] * 4, "layer_type": "basic"},
        "dinov2": {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "patch_size": 32},
        "vit": {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 16},
    }
    torch.manual_seed(seed)
    AutoModel.from_config(AutoConfig.for_model(architecture, **sizes[architecture])).save_pretrained(directory)
    return directory
