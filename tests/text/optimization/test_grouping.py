import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from protonbs.text.optimization.grouping import GROUP_SIZE, find_groups
from protonbs.text.optimization.passages import clean_text


@given(st.integers(0, 10_000), st.integers(1, 30), st.integers(1, 5))
def test_groups_are_disjoint_and_have_unrelated_members(seed, passage_count, limit):
    torch.manual_seed(seed)
    embeddings = normalize(torch.randn(passage_count, 4))
    rows = torch.randint(10, (passage_count,))
    groups = find_groups(embeddings @ embeddings.T, torch.rand(passage_count), rows[:, None] == rows, limit)
    members = [index for group in groups for index in group]
    assert 1 <= len(groups) <= limit and len(members) == len(set(members))
    assert all(1 <= len(group) == len(rows[group].unique()) <= GROUP_SIZE for group in groups)


def test_header_with_a_dotted_name_is_removed():
    assert clean_text("From: x\nSubject: Lamp\nArticle-I.D.: a.1\n\nIt is for sale.") == "Lamp\n\nIt is for sale."
