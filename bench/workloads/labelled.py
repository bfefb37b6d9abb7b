"""Programs on pandas and xarray objects. The last two spend most of their time in the library."""

import numpy as np
import pandas as pd
import xarray as xr

from bench.workloads.spec import Args, Rng, count, workload


def loan_features(loans: pd.DataFrame, stress: float) -> pd.DataFrame:
    out = loans.copy()
    rate = (out["rate"] + stress) / 12
    out["payment"] = out["amount"] * rate / (1 - (1 + rate) ** -out["months"])
    out["burden"] = (12 * out["payment"] / out["income"].fillna(out["income"].mean())).clip(0, 2)
    out.loc[out["grade"] == "A", "burden"] *= 0.5
    out["score"] = 1 / (1 + np.exp(3 - 4 * out["burden"] + 0.1 * np.log1p(out["amount"])))
    return out


def _loans(rng: Rng, scale: float) -> Args:
    n = count(1_000_000, scale)
    columns = {
        "amount": rng.uniform(1e3, 5e4, n),
        "rate": rng.uniform(0.02, 0.2, n),
        "months": rng.choice([12, 36, 60], n),
        "income": np.where(rng.random(n) < 0.05, np.nan, rng.lognormal(11, 0.5, n)),
        "grade": pd.Categorical.from_codes(rng.integers(0, 3, n), list("ABC")),
    }
    return pd.DataFrame(columns), 0.01


def standard_scores(readings: pd.DataFrame, limit: float) -> pd.Series:
    scores = (readings - readings.mean()) / readings.std()
    return (scores.clip(-limit, limit) ** 2).mean(axis=1)


def _readings(rng: Rng, scale: float) -> Args:
    values = rng.normal(5, 2, (count(100_000, scale), 40))
    values[rng.random(values.shape) < 0.01] = np.nan
    return pd.DataFrame(values, columns=[f"sensor{k}" for k in range(40)]), 3.0


def trend_strategy(prices: pd.Series, cost: float) -> tuple[pd.Series, float]:
    returns = np.log(prices / prices.shift(1))
    position = np.tanh(returns.ewm(span=30).mean() / returns.rolling(60).std()).shift(1).fillna(0)
    gains = position * returns - cost * position.diff().abs()
    return gains.cumsum(), gains.mean() / gains.std()


def _prices(rng: Rng, scale: float) -> Args:
    n = count(1_000_000, scale)
    times = pd.date_range("2020", periods=n, freq="min")
    return pd.Series(100 * np.exp(rng.normal(0, 1e-3, n).cumsum()), times, name="close"), 1e-4


def small_series(pressure: pd.Series, height: float) -> pd.Series:
    return (pressure * (1 - 0.0065 * height / 288.15) ** -5.255).where(pressure > 900).round(1)


def _pressures(rng: Rng, scale: float) -> Args:
    return pd.Series(rng.uniform(880, 1040, 24), name="pressure"), 350.0


def humidity(air: xr.Dataset) -> xr.Dataset:
    celsius = air["temperature"] - 273.15
    saturation = 6.112 * np.exp(17.67 * celsius / (celsius + 243.5))
    vapour = air["specific"] * air["level"] / (0.622 + 0.378 * air["specific"])
    relative = (100 * vapour / saturation).clip(0, 100).assign_attrs(units="%")
    return xr.Dataset({"relative": relative, "foggy": (relative > 95).mean("time")})


def global_anomaly(air: xr.Dataset) -> xr.DataArray:
    anomaly = air.temperature - air.temperature.mean("time")
    weights = np.cos(np.deg2rad(air.lat))
    return (anomaly / anomaly.std("time")).weighted(weights).mean(("lat", "lon"))


def _air(rng: Rng, scale: float) -> Args:
    dims, shape = ("time", "level", "lat", "lon"), (count(24, scale), 4, 91, 180)
    coords = {"level": [1000.0, 850, 700, 500], "lat": np.linspace(-90, 90, 91)}
    fields = {
        "temperature": (dims, rng.normal(280, 10, shape), {"units": "K"}),
        "specific": (dims, rng.uniform(0, 0.01, shape)),
    }
    return (xr.Dataset(fields, coords),)


def payments_by_grade(loans: pd.DataFrame, stress: float) -> pd.Series:
    interest = loans["amount"] * (loans["rate"] + stress) * loans["months"] / 12
    return interest.groupby(loans["grade"]).mean()


def long_loans(loans: pd.DataFrame, stress: float) -> pd.DataFrame:
    chosen = loans[loans["months"] > 12].dropna()
    return chosen.assign(ratio=chosen["amount"] * (1 + stress) / chosen["income"])


WORKLOADS = [
    workload("pandas", loan_features, _loans),
    workload("pandas", standard_scores, _readings),
    workload("pandas", trend_strategy, _prices),
    workload("pandas", small_series, _pressures),
    workload("xarray", humidity, _air),
    workload("xarray", global_anomaly, _air),
    workload("pandas", payments_by_grade, _loans),
    workload("pandas", long_loans, _loans),
]
