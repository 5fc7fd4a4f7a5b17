import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from protonbs.core.heads import ClassSoftmaxHead

seeds = st.integers(0, 10_000)


@given(seeds, st.floats(1, 300))
def test_contributions_sum_to_class_probability(seed, scale):
    torch.manual_seed(seed)
    head = ClassSoftmaxHead(torch.tensor([0, 1, 1, 2, 0]), 3, scale)
    similarity = 2 * torch.rand(4, 5) - 1
    shares = head.compute_contributions(similarity, torch.zeros(4))
    probabilities = head(similarity).softmax(1)
    for label in range(3):
        torch.testing.assert_close(shares[:, head.prototype_classes == label].sum(1), probabilities[:, label])


def test_calibration_on_few_rows_is_smoothed():
    head = ClassSoftmaxHead(torch.arange(2), 2)
    similarity = torch.eye(2).repeat(10, 1) * 0.3
    labels = torch.arange(20) % 2
    head.calibrate(similarity, labels)
    assert float(head(similarity).exp().max()) == pytest.approx(21 / 22, abs=0.01)


def test_few_wrong_rows_do_not_make_the_class_with_most_prototypes_win():
    head = ClassSoftmaxHead(torch.arange(2), class_count=2, scale=9.0)
    similarity = torch.tensor([[0.1, 0.4], [0.4, 0.1], [0.1, 0.4]])
    head.calibrate(similarity, torch.tensor([0, 1, 0]))
    head.select_prototypes(torch.tensor([0, 0, 1]))
    assert head.scale < 9 and head(similarity[:, [0, 0, 1]]).argmax(1).tolist() == [1, 0, 1]
