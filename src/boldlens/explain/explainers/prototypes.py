"""Prototype concepts from an autoencoder: the idea of AutoRMI, and not its authors' method."""

import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from torch import Tensor

from boldlens.explain.subjects import ExplainedSubjects

_MAX_LATENT_SIZE = 256
_CONCEPTS_PER_CLASS = 4


@torch.no_grad()
def score_by_prototype_concepts(subjects: ExplainedSubjects) -> Tensor:
    """Score each region by its deviation from the baseline in each class's concepts.

    A concept is a decoded k-means centre of a class, in the latent space of a linear autoencoder.
    It is weighted by its fraction of that class and by its signed effect on the decision score, so
    deviations that the model ignores cancel out.
    """
    batches = [batch.x.flatten(1).cpu().clone() for batch in subjects.iter_batches()]
    vectors = torch.cat(batches).numpy()
    labels = subjects.examples["label"].to_numpy()
    autoencoder = PCA(min(_MAX_LATENT_SIZE, *vectors.shape), random_state=subjects.seed)
    codes = autoencoder.fit_transform(vectors)
    baseline = subjects.baseline
    weighted_deviations = []
    for label in (0, 1):
        class_codes = codes[labels == label]
        cluster_count = min(_CONCEPTS_PER_CLASS, len(class_codes))
        clusters = KMeans(cluster_count, random_state=subjects.seed).fit(class_codes)
        decoded = torch.from_numpy(autoencoder.inverse_transform(clusters.cluster_centers_))
        concepts = decoded.to(baseline).unflatten(1, baseline.shape)
        cluster_sizes = torch.from_numpy(clusters.labels_).bincount(minlength=cluster_count)
        fractions = cluster_sizes / len(class_codes)
        effects = subjects.score_inputs(concepts) - subjects.score_inputs(baseline[None])
        weights = effects * fractions.to(effects)
        weighted_deviations.append((concepts - baseline) * weights[:, None, None])
    return subjects.average_region_magnitudes(torch.cat(weighted_deviations).sum(0, keepdim=True))
