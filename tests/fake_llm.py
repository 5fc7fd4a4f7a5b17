"""An LLM back end with scripted responses."""

import json
import re

import torch

from protonbs.text.llm import Reply


class FakeLLM:
    """Answers with `respond(request)`, and records its requests."""

    name = "fake"

    def __init__(self, respond, structured=False):
        self.respond = respond
        self.structured = structured
        self.requests = []

    def check_request(self, request):
        """Pass the probe, so that `respond` sees only the requests of a search."""

    def generate(self, requests):
        for request in requests:
            self.requests.append(request)
            yield Reply(self.respond(request), prompt_tokens=10, output_tokens=5)


def respond_with_first_words(request):
    """Return a sentence from the first words of each passage of a guided prompt, in the requested format."""
    prompt = request.messages[-1]["content"]
    passages = json.loads(prompt.splitlines()[1]) if request.schema else prompt.splitlines()[1:4]
    texts = [f"Well, {' '.join(re.findall('[a-z]+', passage.lower())[:5])} today." for passage in passages]
    return [json.dumps({"texts": texts})] if request.schema else texts


def compute_word_overlap(pairs):
    """Stands in for the entailment model: the fraction of each hypothesis's words that its premise has."""
    word_sets = [[set(re.findall("[a-z]+", text.lower())) for text in pair] for pair in pairs]
    return torch.tensor([len(premise & hypothesis) / max(1, len(hypothesis)) for premise, hypothesis in word_sets])
