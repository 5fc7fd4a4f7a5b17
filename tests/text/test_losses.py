import math
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from protonbs.core.heads import LinearHead, compute_cosine_similarity
from protonbs.text import losses

seeds = st.integers(0, 10_000)


def compute_cosine(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


@given(seeds, st.integers(1, 6), st.integers(2, 5))
def test_equations_1_to_6(seed, n, m):
    torch.manual_seed(seed)
    embeddings = torch.randn(n, 4)
    prototypes = torch.randn(m, 4)
    labels = torch.randint(3, (n,))
    head = LinearHead(m, 3)
    zs = embeddings.tolist()
    ps = prototypes.tolist()
    w = head.weight.tolist()
    cross_entropy = 0
    for z, y in zip(zs, labels.tolist(), strict=True):
        logits = [sum(w[k][c] * compute_cosine(z, ps[k]) for k in range(m)) for c in range(3)]
        cross_entropy -= math.log(math.exp(logits[y]) / sum(map(math.exp, logits)))
    interpretability = sum(min(1 - compute_cosine(p, z) for z in zs) for p in ps) / m
    clustering = sum(min(1 - compute_cosine(z, p) for p in ps) for z in zs) / n
    separation = 2 / (m * (m - 1)) * sum(1 + compute_cosine(p, q) for p, q in combinations(ps, 2))

    similarity = compute_cosine_similarity(embeddings, prototypes)
    scores = head(similarity).detach()
    actual = [
        losses.classification_loss(scores, labels),
        losses.interpretability_loss(similarity),
        losses.clustering_loss(similarity),
        losses.separation_loss(prototypes),
        losses.paper_loss(scores, labels, similarity, prototypes),
    ]
    total = cross_entropy + 0.1 * interpretability + 0.01 * clustering + 0.01 * separation
    assert list(map(float, actual)) == pytest.approx(
        [cross_entropy, interpretability, clustering, separation, total], abs=1e-5
    )
