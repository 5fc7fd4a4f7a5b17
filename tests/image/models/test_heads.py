"""Distances and heads, against reference implementations."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from protonbs.image.models.protopool import ProtoPoolHead
from protonbs.image.models.prototree import SoftTreeHead, TreeHead, build_complete_tree, fit_greedy_tree, prune_tree
from protonbs.image.models.similarity import compute_squared_distances

seeds = st.integers(0, 10**6)
sizes = st.integers(2, 5)


@given(seeds, sizes)
def test_squared_distances_match_cdist(seed, count):
    embeddings, prototypes = torch.rand(2, count, 8, generator=torch.manual_seed(seed))
    expected = torch.cdist(embeddings, prototypes) ** 2
    torch.testing.assert_close(compute_squared_distances(embeddings, prototypes), expected)


@given(seeds, st.integers(1, 2), sizes, sizes)
def test_pool_at_zero_temperature_equals_its_discretization(seed, view_count, class_count, slot_count):
    torch.manual_seed(seed)
    pool = ProtoPoolHead.create_random(view_count, class_count, slot_count, 7)
    pool.inverse_temperature = 1e9
    similarity = torch.rand(3, view_count, 7)
    expected = torch.zeros(3, class_count)
    for view, view_assignments in enumerate(pool.get_assignments()):
        for label, indices in enumerate(view_assignments):
            expected[:, label] += similarity[:, view, indices].sum(1) / view_count
    view_indices, prototype_indices, head, _ = pool.discretize()
    for logits in (pool(similarity), pool.eval()(similarity), head(similarity[:, view_indices, prototype_indices])):
        torch.testing.assert_close(logits, expected)


@given(seeds, sizes)
def test_pruned_tree_routes_each_row_to_one_leaf_and_contributions_sum_to_its_probability(seed, depth):
    torch.manual_seed(seed)
    paths, nodes = prune_tree(build_complete_tree(depth), torch.randperm(2**depth) < max(2, seed % 2**depth))
    leaf_probabilities = torch.randn(len(paths), 3).softmax(1)
    similarity = torch.rand(6, len(nodes))
    thresholds = torch.full((len(nodes),), 0.5)
    head = TreeHead(paths, torch.arange(len(nodes)), thresholds, leaf_probabilities, 1 + torch.rand(len(paths)))
    for row, leaf in zip(similarity, head.find_leaves(similarity), strict=True):
        is_reached = ((paths == 0) | ((paths > 0) == (row > 0.5))).all(1)
        assert is_reached.nonzero().tolist() == [[leaf]]
    probabilities, labels = head(similarity).exp().max(1)
    torch.testing.assert_close(head.compute_contributions(similarity, labels).sum(1), probabilities)


@given(seeds, sizes)
def test_soft_tree_returns_probabilities_and_each_image_adds_one_to_its_leaves(seed, depth):
    tree = SoftTreeHead(depth, 3)
    similarity = torch.rand(5, 1, 2**depth - 1, generator=torch.manual_seed(seed))
    tree.on_batch_end(similarity, torch.tensor([0, 0, 1, 2, 0]))
    torch.testing.assert_close(tree.leaf_logits.sum(0), torch.tensor([3.0, 1, 1]))
    torch.testing.assert_close(tree(similarity).exp().sum(1), torch.ones(5))


def test_computing_a_loss_does_not_change_the_head():
    distances = torch.rand(4, 1, 9, 3, generator=torch.manual_seed(0))
    pool = ProtoPoolHead.create_random(1, 2, 2, 3)
    tree = SoftTreeHead(depth=2, class_count=2)
    for head in (pool, tree):
        assert head.compute_loss((-distances.amin(2)).exp(), distances, torch.arange(4) % 2, 0.0, 0.2).isfinite()
    assert pool.inverse_temperature == 1 and not tree.leaf_logits.any()


@given(seeds)
def test_greedy_tree_fits_separable_similarities(seed):
    torch.manual_seed(seed)
    labels = torch.arange(40) % 4
    similarity = torch.eye(4)[labels] + 0.3 * torch.rand(40, 4)
    prototype_indices, head = fit_greedy_tree(similarity, labels, 4)
    assert torch.equal(head(similarity[:, prototype_indices]).argmax(1), labels)
