"""Small wrappers around calls into SciPy and scikit-learn, whose Python the trace enters."""

import numpy as np
from scipy import integrate, signal, special, stats
from scipy.spatial import distance
from sklearn import metrics, mixture, naive_bayes, preprocessing
from sklearn.gaussian_process import kernels

from bench.workloads.spec import Args, Array, Rng, Workload, count, workload


def _table(rng: Rng, scale: float) -> Args:
    return (rng.uniform(0.1, 1.0, (count(20_000, scale), 100)),)


def _samples(rng: Rng, scale: float) -> Args:
    return tuple(rng.uniform(0.01, 0.99, count(1_000_000, scale)) for _ in range(2))


def _points(rng: Rng, scale: float) -> Args:
    n = count(20_000, scale) + 100
    return (rng.normal(0, 4, (5, 8))[rng.integers(0, 5, n)] + rng.standard_normal((n, 8)),)


def mixed_density(x: Array, weights: Array) -> Array:
    return weights * stats.beta.logpdf(x, 2.0, 5.0) + stats.lognorm.logpdf(x, 0.5)


def row_shapes(table: Array) -> tuple[Array, ...]:
    return stats.kurtosis(table, axis=1), stats.sem(table, axis=1), stats.entropy(table, axis=1)


def normalised_areas(table: Array) -> tuple[Array, Array]:
    return integrate.simpson(special.softmax(table, axis=1), axis=1), special.logsumexp(table, 1)


def vector_distances(a: Array, b: Array) -> tuple[float, ...]:
    return distance.canberra(a, b), distance.braycurtis(a, b), distance.minkowski(a, b, 3)


def windowed_wave(t: Array, noise: Array) -> Array:
    return signal.chirp(t, 5.0, 1.0, 200.0) * signal.windows.blackman(len(t)) + 0.1 * noise


def regression_scores(truth: Array, guess: Array) -> tuple[float, ...]:
    scores = metrics.r2_score, metrics.mean_squared_log_error, metrics.mean_gamma_deviance
    return tuple(score(truth, guess) for score in scores)


def standardised(table: Array) -> Array:
    return preprocessing.StandardScaler().fit_transform(table)


def matern_covariance(points: Array) -> Array:
    return (2.0 * kernels.Matern(3.0, nu=2.5))(points, points[:100])


def _classifier(rng: Rng, scale: float) -> Args:
    (table,) = _table(rng, scale)
    return naive_bayes.GaussianNB().fit(table[:200], np.arange(len(table[:200])) % 5), table


def class_probabilities(model: naive_bayes.GaussianNB, table: Array) -> Array:
    return model.predict_proba(table)


def diagonal_mixture(points: Array) -> Array:
    model = mixture.GaussianMixture(
        5, covariance_type="diag", tol=1e9, init_params="random", random_state=0
    )
    return model.fit(points).score_samples(points)


WORKLOADS: list[Workload] = [
    workload("scipy", mixed_density, _samples),
    workload("scipy", row_shapes, _table),
    workload("scipy", normalised_areas, _table),
    workload("scipy", vector_distances, _samples),
    workload("scipy", windowed_wave, _samples),
    workload("sklearn", regression_scores, _samples),
    workload("sklearn", standardised, _table),
    workload("sklearn", matern_covariance, _points),
    workload("sklearn", class_probabilities, _classifier),
    workload("sklearn", diagonal_mixture, _points),
]
