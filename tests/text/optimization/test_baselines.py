import torch
from hypothesis import given
from hypothesis import strategies as st

from protonbs.text.optimization.selection import assign_rows

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 8), st.integers(1, 5))
def test_assignment_is_one_to_one_given_enough_rows(seed, rows, columns):
    torch.manual_seed(seed)
    row_indices = assign_rows(torch.rand(rows, columns))
    assert len(row_indices) == columns and len(set(row_indices)) == min(rows, columns)


def test_templated_texts_give_distinct_prototypes(make_text_classifier):
    texts = [f"My order {55000 + row} has not arrived{'!' * (row % 3)}." for row in range(12)] + ["The card failed."]
    prototypes = make_text_classifier(search="excerpt").fit(texts, ["late"] * 12 + ["card"]).prototypes_
    assert prototypes.text.is_unique


def test_excerpt_search_preserves_accuracy(classifier_per_recipe, train, held_out):
    projected = classifier_per_recipe.score(held_out.text, held_out.label)
    assert (
        classifier_per_recipe.rewrite(train.text, train.label, "excerpt").score(held_out.text, held_out.label)
        > projected - 0.1
    )
