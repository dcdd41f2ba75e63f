"""Recognise a study's subjects and their relatives in a new cohort.

A model that was trained on a person, or on a sibling, partly recognises them. The registry in
work/ holds what identifies them. models/study.json holds only salted hashes of the exact series.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldlens.cohort.values import normalize_id
from boldlens.errors import UserError, format_truncated_list
from boldlens.io.files import compute_digest, read_json, write_atomically, write_json
from boldlens.series.duplicates import match_signatures
from boldlens.settings.trained import locate_private_file
from boldlens.study.subjects import SESSION

REGISTRY_FILE = "work/registry.npz"
# From the most to the least certain. Only the first two are published per subject, as `seen`.
EVIDENCE_KINDS = ("series", "id", "resemblance", "family")
POSITION_ID = re.compile(r"series\[\d+\]$")  # of an unnamed subject in the Python interface
_MIN_TESTED_IDS, _MAX_TESTED_IDS = 8, 500
_MIN_ID_MATCH_PERCENTILE = 0.65  # of the similarity between equal IDs; 0.5 for different persons


@dataclass(frozen=True)
class Signatures:
    """Runs x edges of `compute_run_signature` on one atlas, and the subject of each run."""

    atlas: str
    subjects: np.ndarray
    values: np.ndarray

    def mask_subjects(self, subjects: Iterable[str]) -> np.ndarray:
        """Return a mask of the runs of `subjects`. `np.isin` would take quadratic time."""
        return pd.Index(self.subjects).isin(subjects)

    def save(self, path: Path) -> None:
        np.savez(path, atlas=self.atlas, subjects=self.subjects, values=self.values)

    @classmethod
    def load(cls, path: Path) -> Signatures:
        with np.load(path) as stored:
            return cls(stored["atlas"].item(), stored["subjects"], stored["values"])


@dataclass(frozen=True)
class Matches:
    """`folds` is matched subjects x seeds: the fold whose model held out each one's match."""

    folds: pd.DataFrame
    evidence: pd.Series  # by matched subject, one of `EVIDENCE_KINDS`
    checked: Sequence[str]  # the kinds of evidence that the data allowed
    private_subjects: Sequence[str] = ()  # those whose fold would reveal relatives

    @classmethod
    def create_empty(cls, seeds: Iterable[int]) -> Matches:
        return cls(pd.DataFrame(columns=sorted(seeds)), pd.Series(dtype=object), [])

    def save(self, path: Path) -> None:
        folds = self.folds.to_dict("split")
        write_json(path, vars(self) | {"folds": folds, "evidence": self.evidence.to_dict()})

    @classmethod
    def load(cls, path: Path) -> Matches:
        stored = read_json(path)
        tables = {
            "folds": pd.DataFrame(**stored["folds"]),
            "evidence": pd.Series(stored["evidence"], dtype=object),
        }
        return cls(**stored | tables)

    def summarize(self) -> pd.DataFrame:
        """Build tables/known_subjects.tsv, which has counts and no IDs."""
        counts = self.evidence.value_counts()
        rows = [(kind, kind in self.checked, counts.get(kind, 0)) for kind in EVIDENCE_KINDS]
        return pd.DataFrame(rows, columns=["evidence", "checked", "subjects"])


def write_registry(
    path: Path,
    subjects: pd.DataFrame,
    runs: pd.DataFrame,
    signatures: Signatures,
    folds: pd.DataFrame,
) -> None:
    """Store what identifies the subjects of the used `runs`. `folds` is subjects x seeds."""
    subjects = subjects[subjects["subject"].isin(runs["subject"])]
    is_used = signatures.mask_subjects(subjects["subject"])
    with write_atomically(path) as partial:
        np.savez(
            partial,
            subjects=subjects["subject"].to_numpy(str),
            families=subjects["family"].to_numpy(str),
            folds=folds.loc[subjects["subject"]].to_numpy(int),
            fingerprints=runs["fingerprint"].to_numpy(str),
            fingerprint_subjects=runs["subject"].to_numpy(str),
            signature_atlas=signatures.atlas,
            signature_subjects=signatures.subjects[is_used],
            signatures=signatures.values[is_used],
        )


def match_subjects(
    results_directory: Path,
    manifest: Mapping[str, Any],
    runs: pd.DataFrame,
    families: Mapping[str, str] = frozendict(),
    signatures: Signatures | None = None,
) -> Matches:
    """Match a new cohort with the study in `results_directory`.

    After a false match, a subject is predicted by a model of fewer subjects, and the intervals
    widen. A missed match leaks training data into the scores.

    Parameters
    ----------
    runs : DataFrame with the columns subject and fingerprint
    families : mapping of subject to `Subject.family`
    """
    candidates = {} if manifest.get("is_export") else _match_manifest(manifest, runs)
    registry_path = locate_private_file(results_directory, REGISTRY_FILE)
    if "salt" in manifest and registry_path.is_file():
        with np.load(registry_path) as registry:
            candidates = _match_registry(registry, runs, families, signatures)
    folds: dict[str, list] = {}
    evidence: dict[str, str] = {}
    for kind, matched in candidates.items():
        for subject in matched.keys() - folds.keys():
            folds[subject], evidence[subject] = matched[subject], kind
    if unassigned := sorted(subject for subject, fold in folds.items() if not fold):
        raise UserError(
            f"it was trained on the scans of {format_truncated_list(unassigned)}. Their folds "
            "would reveal "
            f"relatives, so only {REGISTRY_FILE} holds them, and that file is missing. Exclude "
            "those subjects, or restore the study's work/ directory.",
            results_directory,
        )
    matched_subjects = sorted(folds)
    has_public_folds = all(
        all(atlas["held_out_in"].values()) for atlas in manifest["atlases"].values()
    )
    private_subjects = [
        subject
        for subject in matched_subjects
        if not has_public_folds or evidence[subject] in EVIDENCE_KINDS[2:]
    ]
    rows = [folds[subject] for subject in matched_subjects]
    return Matches(
        pd.DataFrame(rows, matched_subjects, manifest["seeds"]),
        pd.Series(evidence, matched_subjects, dtype=object),
        list(candidates),
        private_subjects,
    )


def describe_matches(summary: pd.DataFrame) -> str:
    """Describe the counts of `Matches.summarize`, and the evidence that could not be checked."""
    counts = summary.set_index("evidence")["subjects"]
    is_checked = summary.set_index("evidence")["checked"]
    sentences = []
    groups = {
        "were in the training study": counts["series"] + counts["id"],
        "closely resemble a training subject": counts["resemblance"],
        "share a family with a training subject": counts["family"],
    }
    if parts := [f"{count:,} {phrase}" for phrase, count in groups.items() if count]:
        sentences.append(f"Of these subjects, {', and '.join(parts)}. Each got a held-out model.")
    unchecked = {
        "id": "training subjects with another scan",
        "resemblance": "training subjects under another ID",
        "family": "relatives of training subjects",
    }
    if not is_checked["series"]:
        sentences.append(
            "An exported model cannot recognise its training subjects or their relatives, whose "
            "scores would be too good. Make sure that this cohort has none."
        )
    elif names := [phrase for kind, phrase in unchecked.items() if not is_checked[kind]]:
        sentences.append(f"Could not check for: {'; '.join(names)}.")
    return " ".join(sentences)


def _get_person_key(subject: str) -> str:
    return normalize_id(SESSION.sub("", subject))


def _get_folds_by_subject(
    subjects: Any, keys: Any, folds_by_key: Mapping[str, list]
) -> dict[str, list]:
    pairs = zip(subjects, keys, strict=True)
    return {subject: folds_by_key[key] for subject, key in pairs if key in folds_by_key}


def _match_manifest(manifest: Mapping[str, Any], runs: pd.DataFrame) -> dict[str, dict[str, list]]:
    folds: dict[str, list] = {}
    for atlas in manifest["atlases"].values():
        folds |= atlas["held_out_in"]
    subjects, fingerprints = runs["subject"], runs["fingerprint"]
    if "salt" in manifest:
        hashes = [compute_digest(manifest["salt"], fingerprint) for fingerprint in fingerprints]
        return {"series": _get_folds_by_subject(subjects, hashes, folds)}
    # Formats 1 and 2 hold the fingerprints themselves, and hashes of the IDs.
    by_person = _get_folds_by_subject(
        subjects, subjects.map(_get_person_key).map(compute_digest), folds
    )
    by_id = _get_folds_by_subject(subjects, subjects.map(normalize_id).map(compute_digest), folds)
    return {"series": _get_folds_by_subject(subjects, fingerprints, folds), "id": by_person | by_id}


def _drop_coincidental_ids(
    id_matches: dict[str, str], stored: Signatures, new: Signatures
) -> dict[str, str]:
    """Drop all `id_matches` (new ID to stored ID) if they are no more similar than other pairs.

    That happens if, for example, both cohorts are numbered from 1.
    """
    new_ids = [
        new_id
        for new_id, stored_id in id_matches.items()
        if new_id in new.subjects and stored_id in stored.subjects
    ][:_MAX_TESTED_IDS]
    if len(new_ids) < _MIN_TESTED_IDS:
        return id_matches
    stored_ids = [id_matches[new_id] for new_id in new_ids]
    similarity = _center_signatures(new, new_ids) @ _center_signatures(stored, stored_ids).T
    is_less_similar = similarity < np.diag(similarity)[:, None]
    percentile = np.mean(is_less_similar) * len(new_ids) / (len(new_ids) - 1)
    return id_matches if percentile >= _MIN_ID_MATCH_PERCENTILE else {}


def _center_signatures(signatures: Signatures, subjects: list[str]) -> np.ndarray:
    """Return each subject's mean signature minus the mean of all, as `subjects` x edges."""
    mask = signatures.mask_subjects(subjects)
    values = pd.DataFrame(signatures.values[mask].astype(np.float32))
    means = values.groupby(signatures.subjects[mask]).mean().loc[subjects]
    return (means - means.mean()).to_numpy()


def _match_registry(
    registry: Mapping[str, np.ndarray],
    runs: pd.DataFrame,
    families: Mapping[str, str],
    signatures: Signatures | None,
) -> dict[str, dict[str, list]]:
    folds = dict(zip(registry["subjects"].tolist(), registry["folds"].tolist(), strict=True))

    def index_folds(keys: Any, owners: Any) -> dict[str, list]:
        return {key: folds[owner] for key, owner in zip(keys, owners, strict=True) if key}

    subjects = runs["subject"]
    by_series = index_folds(registry["fingerprints"], registry["fingerprint_subjects"])
    by_person = {_get_person_key(owner): owner for owner in folds if not POSITION_ID.match(owner)}
    person_keys = {subject: _get_person_key(subject) for subject in subjects}
    id_matches = {
        subject: by_person[key] for subject, key in person_keys.items() if key in by_person
    }
    matches = {"series": _get_folds_by_subject(subjects, runs["fingerprint"], by_series), "id": {}}
    if signatures and signatures.atlas == registry["signature_atlas"].item():
        owners = registry["signature_subjects"]
        stored = Signatures(signatures.atlas, owners, registry["signatures"])
        id_matches = _drop_coincidental_ids(id_matches, stored, signatures)
        pairs = match_signatures(
            registry["signatures"], owners, signatures.values, signatures.subjects
        )
        matches["resemblance"] = {
            str(signatures.subjects[new]): folds[owners[old]] for old, new in pairs
        }
    matches["id"] = {subject: folds[owner] for subject, owner in id_matches.items()}
    by_family = index_folds(registry["families"], folds)
    if by_family and any(families.values()):
        matches["family"] = _get_folds_by_subject(families, families.values(), by_family)
    for kind, matched in matches.items():  # only subjects with a used run
        matches[kind] = {subject: matched[subject] for subject in matched if subject in person_keys}
    return matches
