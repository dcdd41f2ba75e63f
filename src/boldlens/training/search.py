"""Hyperparameter search, the inner loop of nested cross-validation, with Optuna's TPE sampler."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import optuna

from boldlens.io.files import compute_digest
from boldlens.models.search_space import SearchRange, SearchSpace, extend_search_space
from boldlens.settings import Search
from boldlens.training.fits import Fit
from boldlens.training.fitted_model import get_fixed_settings, resolve_model_settings
from boldlens.training.fitter import Fitter
from boldlens.training.trials import Trial


def search_hyperparameters(fitter: Fitter, fit: Fit, options: Search) -> list[Trial]:
    """Evaluate model settings on inner folds of the training subjects of `fit`.

    A network's tuned recipe is the first trial, so the search can select it. To resume, completed
    trials are replayed to Optuna, which then proposes the same settings as without interruption.

    Parameters
    ----------
    fit : Fit
        The outer fit. Its test subjects are never used.
    options : Search
        The numbers of trials and inner folds, and whether to prune by successive halving.

    Returns
    -------
    list of Trial
        All trials in order, including pruned ones.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    checkpoints = fitter.checkpoints
    splits = fitter.cv.split_inner_folds(fit, options.inner_folds)
    # Pruning starts later for long schedules: in a small cohort the first epochs favour the lowest
    # learning rates, whose final loss is the worst.
    max_epochs = fitter.count_epochs(fit, splits[0])
    first_pruning_epoch = max(2, min(12, max_epochs // 3))
    can_prune = options.prune and first_pruning_epoch < max_epochs
    single_fold_epochs = first_pruning_epoch if can_prune else 0
    halving = optuna.pruners.SuccessiveHalvingPruner(
        min_resource=first_pruning_epoch, reduction_factor=4
    )
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=fit.derive_seed("search")),
        pruner=halving if options.prune else optuna.pruners.NopPruner(),
    )

    spec, settings = fitter.spec, fitter.cv.settings
    fixed = get_fixed_settings(spec, settings, fit.settings)
    space: SearchSpace = {
        name: values for name, values in spec.load_class().search_space.items() if name not in fixed
    }
    if spec.is_network and settings.recipes == "tuned":
        recipe = resolve_model_settings(spec, settings, fit.settings).model_dump(include=set(space))
        space = extend_search_space(space, recipe)
        study.enqueue_trial(recipe)

    trials = []
    for number in range(options.trials):
        optuna_trial = study.ask({name: _to_distribution(values) for name, values in space.items()})
        key = compute_digest("trial", number, fit.as_json())
        trial_settings = {**fit.settings, **optuna_trial.params}
        inner_fits = [
            replace(fit, settings=trial_settings, labels={"trial": key, "inner": index})
            for index in range(len(splits))
        ]
        saved = checkpoints.load_entry(key) if checkpoints else None
        if saved:
            trial = Trial(**saved[1])
            _report_until_pruned(optuna_trial, iter(trial.curve))
        else:
            trial = Trial(optuna_trial.params)
            # No variable references the generator, so a pruned trial's fits are freed at once.
            trial.pruned = _report_until_pruned(
                optuna_trial, fitter.run_trial(inner_fits, splits, trial, single_fold_epochs)
            )
            if checkpoints:
                checkpoints.save_entry(key, asdict(trial))
        if trial.pruned:
            study.tell(optuna_trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(optuna_trial, trial.curve[-1])
        for inner_fit in inner_fits:
            if checkpoints:
                checkpoints.delete_trainer_state(inner_fit)
            if fitter.progress:
                fitter.progress.record_completion(id(inner_fit))
        trials.append(trial)
    return trials


def _report_until_pruned(optuna_trial: optuna.Trial, losses: Iterator[float]) -> bool:
    """Return whether the trial is pruned, in which case its remaining losses are not computed."""
    for epoch, loss in enumerate(losses, 1):
        optuna_trial.report(loss, epoch)
        if optuna_trial.should_prune():
            return True
    return False


def _to_distribution(values: SearchRange | tuple) -> optuna.distributions.BaseDistribution:
    if not isinstance(values, SearchRange):
        return optuna.distributions.CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return optuna.distributions.IntDistribution(values.low, values.high, step=values.step)
    return optuna.distributions.FloatDistribution(values.low, values.high, log=values.log)
