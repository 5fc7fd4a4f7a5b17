"""OpenAI's real client against a mock server on loopback."""

import json
import pickle
import signal
import socket
import subprocess
import sys
import time

import httpx2
import pytest
from mock_server import make_completion, make_error, run_mock_server
from sklearn.base import clone

from protonbs import LLMError, TextClassifier, load_sample
from protonbs.text.llm import CachedLLMClient, Reply, Request, Usage
from protonbs.text.remote_llms import OpenAILLM, resolve_llm

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "List two things."}]
REQUEST = Request(MESSAGES, seed=5, max_tokens=50, temperature=0.5)


@pytest.fixture
def server(empty_cache, monkeypatch):
    with run_mock_server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def make_vendor_llm(respond):
    """Return a back end with OpenAI's default URL, whose transport never opens a socket."""

    def handle_request(request):
        status, content = respond(json.loads(request.content))
        return httpx2.Response(status, json=content)

    return OpenAILLM("m", api_key="test", http_client=httpx2.Client(transport=httpx2.MockTransport(handle_request)))


def reject_fields(names, status, format_error):
    def respond(body):
        rejected = [name for name in names if name in body]
        return (status, format_error(rejected)) if rejected else make_completion()

    return respond


def format_gemini_error(names):
    lines = [f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in names]
    return [{"error": {"code": 400, "message": "\n".join(lines), "status": "INVALID_ARGUMENT"}}]


def format_mistral_error(names):
    return {"detail": [{"type": "extra_forbidden", "loc": ["body", name]} for name in names]}


def format_openai_error(names):
    advice = " Use 'max_completion_tokens' instead." if names[0] == "max_tokens" else ""
    return {"error": {"message": f"Unsupported parameter: '{names[0]}' is not supported with this model.{advice}"}}


def test_openai_gets_store_false_and_max_completion_tokens():
    bodies = []
    list(make_vendor_llm(lambda body: bodies.append(body) or make_completion()).generate([REQUEST]))
    expected = {"store": False, "seed": 5, "temperature": 0.5, "max_completion_tokens": 2098}
    assert bodies == [{"model": "m", "messages": MESSAGES, **expected}]


def test_store_is_never_dropped_for_openai():
    with pytest.raises(LLMError, match="'store' is not supported"):
        CachedLLMClient(make_vendor_llm(reject_fields(["store"], 400, format_openai_error)))


@pytest.mark.parametrize(
    ("names", "status", "format_error", "expected_fields"),
    [
        ([], 400, None, {"store", "seed", "temperature", "max_tokens"}),
        (["seed", "store"], 400, format_gemini_error, {"temperature", "max_tokens"}),
        (["seed", "store", "max_completion_tokens"], 422, format_mistral_error, {"temperature", "max_tokens"}),
        (["max_tokens", "temperature", "top_p"], 400, format_openai_error, {"store", "seed", "max_completion_tokens"}),
    ],
    ids=["ollama", "gemini", "mistral", "proxied-reasoning-model"],
)
def test_probe_finds_accepted_fields(server, names, status, format_error, expected_fields):
    server.respond = reject_fields(names, status, format_error)
    client = CachedLLMClient(resolve_llm("openai:m"))
    server.bodies.clear()
    assert len(client.query([REQUEST], str)[0]) == 1
    [body] = server.bodies
    assert body.keys() - {"model", "messages"} == expected_fields and body["messages"] == MESSAGES


def test_error_that_quotes_prompt_drops_no_field(server):
    server.respond = lambda body: make_error(400, f"Blocked: {body['messages']}")
    with pytest.raises(RuntimeError, match="Blocked"):
        list(OpenAILLM("m").generate([Request([{"role": "user", "content": "The store is closed."}], 0, 50)]))
    assert [body["store"] for body in server.bodies] == [False]


def test_request_options_replace_add_and_remove_fields(server):
    options = {"seed": None, "temperature": 0.1, "max_completion_tokens": 99, "top_k": 4}
    llm = OpenAILLM("m", reasoning_effort="low", request_options=options)
    list(llm.generate([REQUEST]))
    expected = {"store": False, "temperature": 0.1, "max_completion_tokens": 99, "top_k": 4, "reasoning_effort": "low"}
    assert server.bodies == [{"model": "m", "messages": MESSAGES, **expected}]
    assert len({llm.name, OpenAILLM("m", reasoning_effort="low").name, OpenAILLM("m").name}) == 3
    server.respond = reject_fields(["temperature"], 400, format_openai_error)
    with pytest.raises(LLMError, match="'temperature' is not supported"):
        CachedLLMClient(llm)


@pytest.mark.parametrize("truncated_text", [None, "<think>Let me"])
def test_truncated_reasoning_raises_token_limit(server, truncated_text):
    server.respond = lambda body: (
        make_completion("done") if body["max_tokens"] > 5000 else make_completion(truncated_text, "length")
    )
    assert list(OpenAILLM("m", workers=1).generate([REQUEST] * 2)) == [Reply(["done"], 14, 6), Reply(["done"], 7, 3)]
    assert [body["max_tokens"] for body in server.bodies] == [2098, 25_050, 25_050]


def test_truncated_answer_keeps_token_limit(server):
    server.respond = lambda _: make_completion("again and again and", "length")
    assert list(OpenAILLM("m").generate([REQUEST])) == [Reply([], 7, 3)] and len(server.bodies) == 1


def test_token_limit_beyond_context_loses_only_that_sample(server):
    server.respond = lambda body: (
        make_error(400, "Context exceeded") if body["max_tokens"] > 5000 else make_completion(None, "length")
    )
    assert list(OpenAILLM("m").generate([REQUEST])) == [Reply([], 7, 3)]


def test_samples_keep_their_order(server):
    server.respond = lambda body: time.sleep(0.02 * (9 - body["seed"])) or make_completion(str(body["seed"]))
    replies = OpenAILLM("m").generate([Request(MESSAGES, 0, 50, samples=3), Request(MESSAGES, 7, 50, samples=2)])
    assert [reply.texts for reply in replies] == [["0", "1", "2"], ["7", "8"]]


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (make_error(401, "Incorrect API key"), "Incorrect API key"),
        (make_error(404, "The model does not exist"), "does not exist"),
        ((400, [{"error": {"message": "API key not valid"}}]), "API key not valid"),
        ((200, {"status": "ok"}), "not a chat completion; check base_url"),
        (None, "No response within timeout=0.5"),
    ],
)
def test_failing_server_is_reported_before_training(server, tmp_path, response, message):
    server.respond = lambda _: response
    classifier = TextClassifier(encoder=tmp_path, llm="openai:m?timeout=0.5&max_retries=0")
    with pytest.raises(LLMError, match=message) as caught:
        classifier.fit(["private text", "private note"], [0, 1])
    assert caught.value.classifier is None and "private" not in json.dumps(server.bodies)
    assert len(server.bodies) == (1 if response is None else 2)


def test_closed_port_is_reported_before_training(tmp_path):
    with socket.socket() as closed_port:  # bound, so that no other process has it, but not listening
        closed_port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_port.getsockname()[1]}"
        llm = OpenAILLM("m", base_url=f"http://{address}/v1", max_retries=0)
        with pytest.raises(LLMError, match=f"{address}.*ConnectionError"):
            TextClassifier(encoder=tmp_path, llm=llm).fit(["a", "b"], [0, 1])


def test_missing_api_key_is_an_llm_error():
    with pytest.raises(LLMError, match="OPENAI_API_KEY"):
        resolve_llm("openai:m")


def test_network_is_kept_if_server_fails_after_probe(server, make_text_classifier, train):
    server.respond = lambda _: make_completion() if len(server.bodies) == 1 else make_error(403, "Quota exceeded")
    with pytest.raises(LLMError, match="Quota exceeded") as caught:
        make_text_classifier(search="guided", llm="openai:m").fit(train.text, train.label)
    assert len(caught.value.classifier.predict(train.text)) == len(train)


def test_probe_is_not_counted_in_usage(server):
    client = CachedLLMClient(OpenAILLM("m"))
    assert len(server.bodies) == 1 and client.usage == Usage() and client.is_remote
    assert client.llm.client.timeout == 180


def test_sigint_exits_while_server_hangs(server, tmp_path, tiny_encoder):
    server.respond = lambda _: make_completion() if len(server.bodies) == 1 else None
    load_sample()[:60].to_csv(tmp_path / "data.csv", index=False)
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
    script += "from protonbs.cli.main import app; app()"
    options = ["--out", tmp_path / "model", "--encoder", tiny_encoder, "--epochs", "1", "--llm", "openai:m"]
    command = [sys.executable, "-c", script, "fit", tmp_path / "data.csv", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert server.is_hanging.wait(150)
            process.send_signal(signal.SIGINT)
            stderr = process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in stderr


def test_pickle_holds_no_credentials_and_clone_keeps_them(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret-for-another-service")
    url = server.url.replace("//", "//user:secret-password@")
    llm = OpenAILLM("m", base_url=url, api_key="secret-key", default_headers={"X-Key": "secret-header"}, timeout=9)
    content = pickle.dumps(TextClassifier(llm=llm))
    assert b"secret" not in content and clone(TextClassifier(llm=llm)).llm.client.api_key == "secret-key"
    restored = pickle.loads(pickle.dumps(pickle.loads(content))).llm
    list(restored.generate([REQUEST]))
    assert server.authorizations == ["Bearer removed-by-pickle"]
    assert restored.name == llm.name and restored.client.timeout == 9


def test_unpickled_llm_reads_key_from_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
    content = pickle.dumps(OpenAILLM("m"))
    monkeypatch.delenv("OPENAI_API_KEY")
    restored = pickle.loads(content)  # a model that only predicts needs no key
    monkeypatch.setenv("OPENAI_API_KEY", "new-key")
    list(restored.generate([REQUEST]))
    assert b"secret" not in content and server.authorizations == ["Bearer new-key"]


def test_name_takes_options(server):
    llm = resolve_llm("openai:qwen3:8b?workers=2&reasoning_effort=none")
    assert (llm.model, llm.workers, llm.reasoning_effort) == ("qwen3:8b", 2, "none")


@pytest.mark.parametrize(
    "name", ["openai:m?api_key=secret", "openai:m?workers=0", "openai:m?timeout", "vllm:m?trust_remote_code=true"]
)
def test_invalid_option_in_name_is_rejected(name):
    with pytest.raises(ValueError, match=name.partition("?")[2].partition("=")[0]) as caught:
        resolve_llm(name)
    assert "secret" not in str(caught.value)
