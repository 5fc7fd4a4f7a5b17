import torch
from hypothesis import given
from hypothesis import strategies as st

from protonbs.core.training import split_stratified

seeds = st.integers(0, 10_000)


@given(
    st.lists(st.tuples(st.text("abc", max_size=3), st.integers(0, 3)), min_size=1, max_size=60), st.floats(0, 1), seeds
)
def test_split_keeps_all_classes_and_ignores_row_order(rows, fraction, seed):
    def split_rows(rows):
        parts = split_stratified([text for text, _ in rows], torch.tensor([label for _, label in rows]), fraction, seed)
        return [sorted(rows[row] for row in part.tolist()) for part in parts]

    training, validation = split_rows(rows)
    assert sorted(training + validation) == sorted(rows)
    assert {label for _, label in training} == {label for _, label in rows}
    assert not {text for text, _ in training} & {text for text, _ in validation}
    assert split_rows(rows[::-1]) == [training, validation]
