import pickle
from dataclasses import replace

import pytest
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from protonbs import LLMError, TextClassifier
from protonbs.text.llm import CachedLLMClient, Request
from protonbs.text.local_llms import TransformersLLM

SMALL_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.5}


@pytest.fixture
def model_directory(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(SMALL_LLM)
    tokenizer.save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", **SIZES, vocab_size=len(tokenizer)))
    model.generation_config.eos_token_id = list(range(0, len(tokenizer), 3))
    model.save_pretrained(tmp_path)
    return tmp_path


def test_other_architectures_use_generate(model_directory):
    request = Request([{"role": "user", "content": "Hello"}], seed=0, max_tokens=30, samples=6)
    first, again, other = TransformersLLM(str(model_directory)).generate([request, request, replace(request, seed=1)])
    assert first == again != other and len(first.texts) == 6


def test_missing_llm_fails_before_training(tmp_path):
    with pytest.raises(LLMError, match="no/such/directory"):
        TextClassifier(encoder=tmp_path, llm="no/such/directory").fit(["a", "b"], [0, 1])


@pytest.mark.parametrize("system_branch", ["{{ raise_exception('System role not supported') }}", ""])
def test_template_without_system_role_gets_instruction(model_directory, empty_cache, system_branch):
    (model_directory / "chat_template.jinja").write_text(
        "{% for message in messages %}{% if message.role == 'system' %}"
        + system_branch
        + "{% else %}{{ message.content }}{% endif %}{% endfor %}"
    )
    llm = TransformersLLM(str(model_directory))
    client = CachedLLMClient(llm)
    assert "_loaded" not in vars(llm) and not client.is_remote
    messages = [{"role": "system", "content": "Answer in one word."}, {"role": "user", "content": "Hello"}]
    client.query([Request(messages, seed=0, max_tokens=5)], str)
    assert client.usage.prompt_tokens == len(llm._tokenizer.tokenize("Answer in one word.\n\nHello"))
    assert len(pickle.dumps(llm)) < 1000


def test_model_without_chat_template_fails_probe(model_directory):
    (model_directory / "chat_template.jinja").unlink()
    with pytest.raises(LLMError, match="no chat template"):
        CachedLLMClient(TransformersLLM(str(model_directory)))


def test_model_that_cannot_generate_fails_probe(tmp_path):
    AutoConfig.for_model("mpnet").save_pretrained(tmp_path)
    with pytest.raises(LLMError, match="'mpnet' is not a causal language model"):
        CachedLLMClient(TransformersLLM(str(tmp_path)))


def test_reply_does_not_depend_on_the_date(model_directory):
    request = Request([{"role": "user", "content": "Hello"}], seed=0, max_tokens=30, samples=6)
    replies = []
    for date in ("{{ strftime_now('%d %B %Y') }}", "01 January 2026"):
        (model_directory / "chat_template.jinja").write_text(date + " {{ messages[0].content }}")
        replies += TransformersLLM(str(model_directory)).generate([request])
    assert replies[0] == replies[1]
