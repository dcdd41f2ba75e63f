"""Other tools' standard pipelines from connectivity to predictions, on fixed folds."""

from collections.abc import Iterator, Sequence

import numpy as np
from joblib import Parallel, delayed, parallel_config
from joblib.externals.loky import get_reusable_executor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks.measure import Skipped
from boldlens.io.threads import count_cpus
from boldlens.series.connectivity import extract_edges

Split = tuple[np.ndarray, np.ndarray]  # indices of the training and of the test subjects


def iter_splits(folds: np.ndarray) -> Iterator[Split]:
    """Yield each fold. A subject whose fold is NaN is excluded."""
    for fold in np.unique(folds[np.isfinite(folds)]):
        yield np.flatnonzero(np.isfinite(folds) & (folds != fold)), np.flatnonzero(folds == fold)


def compute_edges(series: Sequence[np.ndarray], remove_global_signal: bool = False) -> np.ndarray:
    """Compute subjects x edges. A symmetric input is treated as a correlation matrix."""
    rows = []
    for run in series:
        if run.shape[0] != run.shape[1] or not np.allclose(run, run.T):
            if remove_global_signal:
                mean = run.mean(1, keepdims=True)
                run = run - mean @ np.linalg.lstsq(mean, run)[0]
            with np.errstate(invalid="ignore", divide="ignore"):
                run = np.nan_to_num(np.corrcoef(run.T))
        rows.append(extract_edges(run))
    return np.array(rows, np.float32)


def predict_nilearn_tangent(
    series: Sequence[np.ndarray], y: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Predict by nilearn's tangent, then logistic regression, or ridge for a score.

    Its folds share the cores, with one thread each, which is its fastest configuration.
    """
    from nilearn.connectome import ConnectivityMeasure

    def predict_fold(training: np.ndarray, test: np.ndarray) -> np.ndarray:
        measure = ConnectivityMeasure(kind="tangent", vectorize=True, standardize=False)
        x = measure.fit_transform([series[index] for index in training])
        test_x = measure.transform([series[index] for index in test])
        if _is_binary(y[training]):
            return LogisticRegression(max_iter=1000).fit(x, y[training]).decision_function(test_x)
        return RidgeCV(np.logspace(-2, 4, 7)).fit(x, y[training]).predict(test_x)

    with parallel_config("loky", inner_max_num_threads=1):
        fold_scores = Parallel(count_cpus())(
            delayed(predict_fold)(*split) for split in iter_splits(folds)
        )
    get_reusable_executor().shutdown()  # idle workers would count as memory of later cases
    scores = np.full(len(y), np.nan)
    scores[np.concatenate([test for _, test in iter_splits(folds)])] = np.concatenate(fold_scores)
    return scores


def predict_correlation_kernel(x: np.ndarray, y: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Predict by kernel ridge on the correlation of subjects' edges (He et al. 2020)."""
    kernel, scores = np.corrcoef(x), np.full(len(y), np.nan)
    for training, test in iter_splits(folds):
        inner, mean = KFold(5, shuffle=True, random_state=0), y[training].mean()
        grid = {"alpha": np.logspace(-2, 1, 7)}
        search = GridSearchCV(KernelRidge(kernel="precomputed"), grid, cv=inner)
        search.fit(kernel[np.ix_(training, training)], y[training] - mean)
        scores[test] = search.predict(kernel[np.ix_(test, training)]) + mean
    return scores


def predict_cccpm(x: np.ndarray, y: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Predict by cccpm's model of both networks, from the edges with a Pearson p under 0.01."""
    try:
        from cccpm import LinearCPM, PThreshold, TaskType, UnivariateEdgeSelection
        from cccpm.constants import Models, Networks
    except ImportError:
        raise Skipped("needs cccpm: pip install cccpm") from None
    z, scores = np.arctanh(x.clip(-0.9999, 0.9999)), np.full(len(y), np.nan)
    for training, test in iter_splits(folds):
        targets = y[training, None].astype(np.float32)
        selector = PThreshold(0.01)
        selection = UnivariateEdgeSelection("pearson", edge_selection=[selector])
        selection.edge_selection = selector
        masks = selection.fit_transform(z[training], targets).return_selected_edges()
        kind = TaskType.classification if _is_binary(targets) else TaskType.regression
        model = LinearCPM(masks.reshape(z.shape[1], 2, 1), task_type=kind).fit(z[training], targets)
        predicted = model.predict(z[test], return_proba=True)
        scores[test] = predicted[:, Models.connectome, Networks.both, 0].numpy()
    return scores


def _is_binary(y: np.ndarray) -> bool:
    return len(np.unique(y)) == 2
