"""The OpenAI-compatible client against a real llama-server on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import urlopen

import pytest
from smol_gguf import write_gguf

from protonbs.text.llm import CachedLLMClient, Request, probe_llm
from protonbs.text.optimization.paper_search import run_paper_search
from protonbs.text.remote_llms import OpenAILLM

SERVER = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    if not SERVER:
        pytest.skip("needs llama-server on the PATH, or LLAMA_SERVER")
    model = tmp_path_factory.mktemp("gguf") / "model.gguf"
    write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", model)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [SERVER, "-m", model, "--host", "127.0.0.1", "--port", str(port), "-np", "4", "-t", "1", "-c", "8192"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                assert server.poll() is None, "llama-server stopped"
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_samples_limits_and_schemas(base_url):
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    repeated, truncated, structured = OpenAILLM("smol", reasoning_tokens=0, base_url=base_url).generate(
        [
            Request(MESSAGES, 0, max_tokens=30, samples=5, temperature=0),  # more samples than the server has slots
            Request(MESSAGES, 0, max_tokens=2, temperature=0),
            Request(MESSAGES, 0, max_tokens=60, temperature=0, schema=schema),
        ]
    )
    assert len(repeated.texts) == 5 and "Paris" in repeated.texts[0] and repeated.prompt_tokens > 0
    assert truncated.texts == [] and truncated.output_tokens == 2
    assert json.loads(structured.texts[0]).keys() == {"city"}


@pytest.fixture
def llm(base_url, empty_cache):
    return OpenAILLM("smol", workers=1, reasoning_tokens=0, base_url=base_url)  # one worker makes sampling repeatable


@pytest.fixture
def rows(train):
    return train[train.label.isin(["billing", "delivery"])]


@pytest.mark.parametrize(("is_structured", "per_class", "sample_count"), [(False, 3, 18), (True, 1, 2)])
def test_guided_search(llm, make_text_classifier, rows, is_structured, per_class, sample_count):
    llm.structured = is_structured
    classifier = make_text_classifier(search="guided", llm=llm, rounds=1, prototypes_per_class=per_class)
    usage = classifier.fit(rows.text, rows.label).usage_
    assert usage.samples == sample_count and usage.unusable <= sample_count / 2
    assert is_structured or usage.unusable + usage.rejected < sample_count  # this model's lists rarely pass


def test_paper_search(llm, make_text_classifier, rows):
    classifier = make_text_classifier(recipe="paper", prototypes_per_class=1).fit(rows.text, rows.label)
    context = classifier.build_search_context(rows.text, rows.label)
    client = CachedLLMClient(llm)
    result = run_paper_search(context, client, rounds=1, max_tokens=128, prototype_indices=[0])
    assert client.usage.unusable < client.usage.samples
    # This model can copy a neighbor from the prompt, which then has the highest similarity.
    assert result.sources == ["nearest" if result.texts[0] in context.texts else "llm"]
    assert [record["round"] for record in result.trace] == [0, 1]
    assert result.trace[1]["similarity"] == pytest.approx(float(context.score_texts(result.texts)[0][0, 0]), abs=1e-4)


def test_probe_drops_no_field(llm):
    assert probe_llm(llm) and not llm._rejected_fields
