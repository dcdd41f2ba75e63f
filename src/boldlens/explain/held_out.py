"""Attribute a network's examples, and average the attributions by subject."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from boldlens.explain.attribution import Attribution, compute_gradient_x_input
from boldlens.explain.folds import FoldAttribution, average_subject_examples
from boldlens.explain.subjects import ExplainedSubjects
from boldlens.models.base import compute_decision_scores
from boldlens.models.prototypes import PrototypeNetwork


def explain_network(held_out: ExplainedSubjects) -> FoldAttribution:
    """Attribute a network's decision, and any prototypes, on its held-out subjects.

    As in section 2.4 of the FXP-Net paper, a prototype's evidence is the mean over the examples,
    weighted by their membership.
    """
    model = held_out.model
    magnitude_batches, signed_batches = [], []
    agreement_count = 0
    # These are running sums, since the maps of all windows and prototypes would exhaust the memory.
    weighted_sums, membership_sums = torch.zeros(()), torch.zeros(())
    for attribution in iter_attributions(held_out, include_prototypes=True):
        magnitude_batches.append(attribution.magnitude)
        signed_batches.append(attribution.signed)
        if isinstance(model, PrototypeNetwork):
            memberships = attribution.memberships
            weighted_maps = memberships[..., None] * attribution.prototype_magnitude
            weighted_sums = weighted_sums + weighted_maps.sum(0)
            membership_sums = membership_sums + memberships.sum(0)
            prototype_scores = compute_decision_scores(
                model.head.compute_prototype_logits(memberships)
            )
            agrees = _predict_classes(prototype_scores) == _predict_classes(attribution.scores)
            agreement_count += int(agrees.sum())

    magnitude = _average_batches(magnitude_batches, held_out)
    evidence = {"decision": magnitude.to_numpy().mean(0, keepdims=True)}
    agreement = np.nan
    if isinstance(model, PrototypeNetwork):
        prototype_maps = weighted_sums / membership_sums.clamp(min=1e-30)[:, None]
        evidence["prototype"] = prototype_maps.cpu().numpy()
        agreement = agreement_count / len(held_out.examples)
    signed = _average_batches(signed_batches, held_out).to_numpy()
    return FoldAttribution(
        evidence=evidence,
        subjects=magnitude.index.to_numpy(str),
        magnitude=magnitude.to_numpy(),
        signed=signed.reshape(len(magnitude), -1, held_out.region_count),
        agreement=agreement,
    )


def attribute_network_by_subject(subjects: ExplainedSubjects) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Attribute a network's decision for each subject.

    Returns
    -------
    signed : subjects x (scores x regions)
    memberships : subjects x prototypes
    """
    attributions = list(iter_attributions(subjects, include_prototypes=False))
    signed = _average_batches([batch.signed for batch in attributions], subjects)
    memberships = _average_batches([batch.memberships for batch in attributions], subjects)
    return signed, memberships


def iter_attributions(
    subjects: ExplainedSubjects, include_prototypes: bool
) -> Iterator[Attribution]:
    """Yield the gradient x input of each batch."""
    for batch in subjects.iter_batches():
        yield compute_gradient_x_input(
            subjects.model,
            batch.x,
            batch.mask,
            subjects.holds_matrices,
            subjects.device,
            include_prototypes,
        )


def _predict_classes(decision_scores: torch.Tensor) -> torch.Tensor:
    return decision_scores[:, 0] > 0 if decision_scores.shape[1] == 1 else decision_scores.argmax(1)


def _average_batches(batches: list[torch.Tensor], subjects: ExplainedSubjects) -> pd.DataFrame:
    values = torch.cat(batches).float().cpu().numpy()
    return average_subject_examples(values, subjects.examples["subject"])
