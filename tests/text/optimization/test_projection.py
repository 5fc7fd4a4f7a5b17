import torch

from protonbs.text.optimization.baselines import run_nearest_search
from protonbs.text.optimization.projection import fit_around_prototypes, tabulate_prototypes


def test_refit_follows_the_learned_network_rather_than_the_labels(text_classifier, train):
    context = text_classifier.build_search_context(train.text, train.label)
    prototypes = tabulate_prototypes(context, run_nearest_search(context), text_classifier.classes_)
    learned = context.predict_classes(context.similarity)
    training_indices = context.dataset.training_indices
    context.dataset.labels[training_indices[:40]] = (context.labels[:40] + 1) % 6
    model = fit_around_prototypes(context, prototypes, text_classifier.classes_, start=context.network.clone())
    assert torch.equal(context.dataset.encoded[training_indices].map_batches(model.network).argmax(1), learned)
