import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from boldlens.cohort.folds import (
    assign_folds,
    assign_stratified_group_folds,
    select_validation_subjects,
)
from boldlens.errors import UserError
from tests.builders import make_settings, validate_settings, write_participants, write_table_tree
from tests.fitting import BINARY_OUTCOME, CONTINUOUS_OUTCOME


def split_two_classes(table, fold_count, seed):
    return assign_stratified_group_folds(table, BINARY_OUTCOME, fold_count, seed)


def create_subjects(seed, count=200, group_count=200):
    rng = np.random.default_rng(seed)
    groups = np.arange(count) if group_count == count else rng.integers(group_count, size=count)
    labels = (rng.random(count) < 0.3).astype(int)
    sites = rng.choice(list("abcd"), count)
    return pd.DataFrame({"label": labels, "site": sites, "group": groups})


@given(st.integers(0, 999), st.integers(2, 10))
def test_class_counts_differ_by_at_most_one_between_folds(seed, fold_count):
    table = create_subjects(seed)
    folds = split_two_classes(table, fold_count, seed)
    assert np.ptp(pd.crosstab(table["label"], folds).to_numpy(), axis=1).max() <= 1


def test_site_prevalence_does_not_predict_random_labels():
    aurocs = []
    for seed in range(150):
        table = create_subjects(seed)
        is_test = split_two_classes(table, 5, seed) == 0
        prevalence = table[~is_test].groupby("site")["label"].mean()
        aurocs.append(
            roc_auc_score(table["label"][is_test], table["site"][is_test].map(prevalence))
        )
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.02)


@given(st.integers(0, 999), st.integers(2, 10))
def test_splits_never_divide_a_group(seed, fold_count):
    table = create_subjects(seed, group_count=90)
    for split in (
        split_two_classes(table, fold_count, seed),
        select_validation_subjects(table, BINARY_OUTCOME, 0.15, seed),
    ):
        assert table.assign(split=split).groupby("group")["split"].nunique().max() == 1
        assert table.groupby(split)["label"].nunique().min() == 2


def test_seed_determines_the_split():
    first, repeated, other = (split_two_classes(create_subjects(0), 5, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert (first != other).mean() > 0.5


def test_fold_file_defines_folds_and_must_not_divide_groups(tmp_path):
    ids = [f"s{index:02d}" for index in range(12)]
    fold_file = write_participants(tmp_path / "folds.csv", ids, fold=np.repeat([10, 2, 1], 4))
    validated = validate_settings(
        make_settings(data_dir=write_table_tree(tmp_path), atlases="toy", fold_file=fold_file)
    )
    assert validated.folds["fold"].tolist() == [3] * 4 + [2] * 4 + [1] * 4

    columns = {"sex": ["F", "M"] * 6, "family": [0, *range(1, 11), 0]}
    write_participants(tmp_path / "participants.tsv", ids, **columns)
    with pytest.raises(UserError, match="members of 1 groups are in different folds"):
        validate_settings(make_settings(data_dir=tmp_path, atlases="toy", fold_file=fold_file))


def test_too_few_subjects_for_the_fold_count_raise(tmp_path):
    with pytest.raises(UserError, match=r"^Too few subjects for 7 folds: class 'M' has 6"):
        validate_settings(
            make_settings(data_dir=write_table_tree(tmp_path), atlases="toy", folds=7)
        )


def test_shuffle_labels_permutes_labels_and_preserves_class_counts(tmp_path):
    data_directory = write_table_tree(tmp_path, subjects=40)
    original, shuffled = (
        validate_settings(
            make_settings(data_dir=data_directory, atlases="toy", shuffle_labels=flag)
        ).folds["label"][:40]
        for flag in (False, True)
    )
    assert original.sum() == shuffled.sum()
    assert 0.3 < (original == shuffled).mean() < 0.7


@given(st.integers(0, 999), st.sampled_from([0.1, 0.15, 0.3, 0.4, 0.5]))
def test_validation_set_has_the_requested_fraction(seed, fraction):
    assert select_validation_subjects(
        create_subjects(seed), BINARY_OUTCOME, fraction, seed
    ).mean() == pytest.approx(fraction, abs=0.01)


@pytest.mark.parametrize("outcome", [BINARY_OUTCOME, CONTINUOUS_OUTCOME])
@pytest.mark.parametrize("group_count", [200, 120])
def test_folds_hardly_depend_on_other_subjects(outcome, group_count):
    table = create_subjects(0, group_count=group_count).assign(subject=range(200))
    if not outcome.classes:
        table["label"] = np.random.default_rng(0).exponential(size=200)
    reduced = table[5:].sample(frac=1, random_state=0)
    reduced.loc[reduced.index[:10], "group"] = np.repeat(reduced["group"][:5].to_numpy(), 2)
    first, second = (
        assign_folds(subjects, outcome, make_settings(folds=5)) for subjects in (table, reduced)
    )
    both = first.merge(second, on=["seed", "subject"])
    assert (both["fold_x"] == both["fold_y"]).mean() > 0.75  # independent folds give 0.2
    assert second.groupby(["seed", "group"])["fold"].nunique().max() == 1


@given(st.integers(0, 999), st.integers(24, 200), st.integers(2, 6))
def test_hashed_folds_are_stratified_and_differ_between_repeats(seed, count, fold_count):
    table = create_subjects(seed, count, count).assign(subject=range(count))
    settings = make_settings(folds=fold_count, seed=seed, seeds=4)
    folds = assign_folds(table, BINARY_OUTCOME, settings)
    for _, repeat in folds.groupby("seed"):
        assert np.ptp(pd.crosstab(repeat["label"], repeat["fold"]).to_numpy(), axis=1).max() <= 1
    assert (folds.groupby("subject")["fold"].nunique() > 1).mean() > 0.5
