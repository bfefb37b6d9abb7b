"""Fit a Gaussian mixture with SciPy's optimiser, from the gradient of a plain NumPy likelihood."""

import argparse
import time

import numpy as np
from scipy.optimize import minimize

import lazyjit


def loss(theta, x):
    logits, means, log_sigmas = theta.reshape(3, -1)
    z = (x[:, None] - means) * np.exp(-log_sigmas)
    log_joint = logits - np.logaddexp.reduce(logits) - log_sigmas - 0.5 * z**2
    peak = log_joint.max(axis=1, keepdims=True)
    return -np.mean(np.log(np.exp(log_joint - peak).sum(axis=1, keepdims=True)) + peak)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--samples", type=int, default=1_000_000)
samples = parser.parse_args().samples

rng = np.random.default_rng(0)
component = rng.choice(3, samples, p=[0.2, 0.5, 0.3])
x = rng.normal(np.array([-4.0, 0.0, 3.0])[component], np.array([0.5, 1.0, 0.7])[component])

start = time.perf_counter()
guess = np.concatenate([np.zeros(3), np.quantile(x, [0.1, 0.5, 0.9]), np.zeros(3)])
fit = minimize(lazyjit.value_and_grad(loss), guess, args=(x,), jac=True, method="L-BFGS-B")
print(f"{fit.nfev} evaluations in {time.perf_counter() - start:.1f} s")
logits, means, log_sigmas = fit.x.reshape(3, -1)
print("weights", np.round(np.exp(logits) / np.exp(logits).sum(), 1))
print("means  ", np.round(means, 1) + 0)
print("sigmas ", np.round(np.exp(log_sigmas), 1))
