from dataclasses import replace

import numpy as np
import pytest

from boldlens.models import MODELS, is_searched
from boldlens.models.search_space import extend_search_space
from boldlens.training.checkpoints import Checkpoints
from boldlens.training.fitted_model import resolve_model_settings
from boldlens.training.search import search_hyperparameters
from boldlens.training.trainer import Trainer
from boldlens.training.trials import build_refit, select_best_trial
from tests.builders import make_settings
from tests.fitting import (
    BINARY_OUTCOME,
    CONTINUOUS_OUTCOME,
    MULTICLASS_OUTCOME,
    make_cross_validation,
    make_fit,
    make_fitter,
    simulate_planted_series,
)

SERIES, LABELS = simulate_planted_series(subjects=32, frames=70, ragged=True)
SEARCHABLE_MODELS = [name for name, spec in MODELS.items() if spec.load_class().search_space]


def run_search(
    model, device=None, checkpoints=None, epochs=1, outcome=BINARY_OUTCOME, labels=LABELS, **options
):
    options = {"trials": 2, "inner_folds": 2} | options
    cv = make_cross_validation(labels, 4, outcome, training={"epochs": epochs}, search=options)
    fitter = make_fitter(model, SERIES, cv, device, checkpoints)
    return fitter, search_hyperparameters(fitter, make_fit(model), cv.settings.search)


@pytest.mark.parametrize("model", SEARCHABLE_MODELS)
def test_search_is_independent_of_outer_test_subjects(model):
    """Changing the test subjects' series and labels must not change any trial."""
    fitter, expected_trials = run_search(model)
    cv = fitter.cv
    is_test = (cv.folds["fold"] == 1).to_numpy()
    pairs = zip(SERIES, is_test, strict=True)
    changed_series = [9 * run[:, ::-1] if in_test else run for run, in_test in pairs]
    changed_folds = cv.folds.assign(label=np.where(is_test, 1 - LABELS, LABELS))
    changed_fitter = make_fitter(model, changed_series, replace(cv, folds=changed_folds))
    trials = search_hyperparameters(changed_fitter, make_fit(model), cv.settings.search)
    for actual, expected in zip(trials, expected_trials, strict=True):
        # A closed-form model sums over all rows, with zero weight on test rows, so rounding varies.
        if MODELS[model].is_network:
            assert actual == expected
        assert actual.settings == expected.settings
        assert actual.curve == pytest.approx(expected.curve, rel=1e-4)
    assert set(expected_trials[0].settings) == set(MODELS[model].load_class().search_space)


def test_refit_uses_all_training_subjects_and_the_inner_folds_best_epoch(hardware):
    fitter, trials = run_search("mean_mlp", hardware(), epochs=4, trials=3)
    best_trial = select_best_trial(trials)
    final_fit = build_refit(make_fit("mean_mlp"), best_trial)
    (result,) = fitter.run([final_fit])
    split = fitter.cv.split_subjects(final_fit)
    assert (len(split.training), len(split.validation)) == (24, 0)
    assert len(result.trained.losses) == best_trial.epochs
    assert result.trained.model.settings.learning_rate == best_trial.settings["learning_rate"]
    assert result.trained.calibration.slope == best_trial.calibration["slope"]


@pytest.mark.parametrize("model", ["mean_mlp", "tangent"])
@pytest.mark.parametrize(
    "outcome", [MULTICLASS_OUTCOME, CONTINUOUS_OUTCOME], ids=["classes", "continuous"]
)
def test_the_best_trial_is_refitted_for_any_outcome(model, outcome):
    fitter, trials = run_search(model, outcome=outcome, labels=np.arange(32) % 3)
    (result,) = fitter.run([build_refit(make_fit(model), select_best_trial(trials))])
    assert (
        select_best_trial(trials).settings.items()
        <= result.trained.model.settings.model_dump().items()
    )
    assert np.isfinite(result.predictions[outcome.columns]).all(axis=None)


def test_pruning_saves_epochs_and_retains_a_low_loss_trial():
    _, pruned = run_search("mean_mlp", epochs=8, trials=10, prune=True)
    _, unpruned = run_search("mean_mlp", epochs=8, trials=10, prune=False)
    assert sum(len(trial.curve) for trial in unpruned) == 80
    assert sum(len(trial.curve) for trial in pruned) < 0.7 * 80
    for partial, complete in zip(pruned, unpruned, strict=True):
        assert (
            partial.curve[2:] == complete.curve[2 : len(partial.curve)]
        )  # once all inner folds run
    assert select_best_trial(pruned).curve[-1] <= np.median([trial.curve[-1] for trial in unpruned])


@pytest.mark.parametrize("model", [name for name in SEARCHABLE_MODELS if MODELS[name].is_network])
def test_a_tuned_recipe_is_the_first_trial_and_lies_within_the_ranges(model):
    space = MODELS[model].load_class().search_space
    recipe = resolve_model_settings(MODELS[model], make_settings()).model_dump(include=set(space))
    ranges = extend_search_space(space, recipe)
    assert ranges["learning_rate"].low < recipe["learning_rate"] < ranges["learning_rate"].high
    assert run_search(model, trials=1)[1][0].settings == recipe


def test_first_pruning_epoch_scales_with_the_extended_schedule():
    cv = make_cross_validation(LABELS, 4, search={"trials": 4, "inner_folds": 2})
    fit = make_fit("mean_mlp", settings={"least_steps": 24})  # one step per epoch
    trials = search_hyperparameters(make_fitter("mean_mlp", SERIES, cv), fit, cv.settings.search)
    assert {len(trial.curve) for trial in trials} == {8, 24}


def test_search_skips_custom_estimators_and_includes_ridge_only_on_request():
    custom = {"svm": {"class": "sklearn.svm.SVC"}, "net": {"class": "my.py:Net"}}
    names = ["ridge", "tangent", "svm", "net"]
    for requested, expected in ([], ["tangent", "net"]), (["ridge", "svm"], ["ridge"]):
        settings = make_settings(search={"trials": 2, "models": requested}, custom_models=custom)
        assert [name for name in names if is_searched(name, settings)] == expected


def test_a_fixed_setting_is_not_searched():
    training = {"epochs": 1, "learning_rate": 0.01}
    cv = make_cross_validation(LABELS, training=training, search={"trials": 1})
    (trial,) = search_hyperparameters(
        make_fitter("cnn", SERIES, cv), make_fit("cnn"), cv.settings.search
    )
    assert set(trial.settings) == {"dropout", "pool"}


def test_an_interrupted_search_resumes_exactly(tmp_path, monkeypatch):
    def run_trials(checkpoints):
        return run_search("mean_mlp", checkpoints=checkpoints, epochs=4, trials=13)[1]

    original_epoch = Trainer.run_epoch
    started_epochs = []

    def count_epoch(trainer):
        started_epochs.append(1)
        return original_epoch(trainer)

    def interrupt_epoch_31(trainer):
        started_epochs.append(1)
        if len(started_epochs) == 31:
            raise KeyboardInterrupt
        return original_epoch(trainer)

    monkeypatch.setattr(Trainer, "run_epoch", count_epoch)
    uninterrupted = run_trials(None)
    epoch_count = len(started_epochs)
    started_epochs.clear()
    monkeypatch.setattr(Trainer, "run_epoch", interrupt_epoch_31)
    with pytest.raises(KeyboardInterrupt):
        run_trials(Checkpoints(tmp_path, 0))
    assert run_trials(Checkpoints(tmp_path, 0)) == uninterrupted
    assert len(started_epochs) == epoch_count + 1
