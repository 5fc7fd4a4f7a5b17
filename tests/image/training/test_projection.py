import torch
from hypothesis import given
from hypothesis import strategies as st

from protonbs.image.training.projection import assign_distinct_candidates


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_assignments_are_distinct_and_include_the_nearest_pair(seed, count):
    distances, candidates = torch.rand(count, count + 1, generator=torch.manual_seed(seed)).topk(count, largest=False)
    assignments = assign_distinct_candidates(distances, candidates)
    nearest = distances[:, 0].argmin()
    assert len(assignments.unique()) == count and assignments[nearest] == candidates[nearest, 0]
