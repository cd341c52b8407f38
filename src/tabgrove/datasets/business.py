"""Made-up loans, motor policies and monthly sales, for the guides. Each has its target last."""

import numpy as np
import pandas as pd
from scipy.special import expit


def make_loans(n_rows: int = 8000, *, random_state: int | None = None) -> pd.DataFrame:
    """The risk falls with income and years in a job, and rises with debt and late payments.

    Examples
    --------
    >>> from tabgrove.datasets import make_loans
    >>> list(make_loans(100))
    ['income', 'debt_ratio', 'late_payments', 'years_in_job', 'purpose', 'outcome']
    """
    rng = np.random.default_rng(random_state)
    loans = pd.DataFrame(
        {
            "income": rng.lognormal(10.6, 0.5, n_rows).round(-2),
            "debt_ratio": rng.beta(2, 5, n_rows).round(2),
            "late_payments": rng.negative_binomial(1, 0.6, n_rows),
            "years_in_job": rng.exponential(6, n_rows).round(),
            "purpose": rng.choice(["car", "home", "business", "travel"], n_rows),
        }
    )
    risk = (
        -1.2 * np.log(loans["income"] / 40_000)
        + 6 * (loans["debt_ratio"] - 0.25).clip(lower=0)
        + 0.9 * np.sqrt(loans["late_payments"])
        - 0.4 * np.log1p(loans["years_in_job"])
        + 0.6 * (loans["purpose"] == "business")
    )
    loans.loc[rng.random(n_rows) < 0.05, "income"] = np.nan
    return loans.assign(
        outcome=np.where(rng.random(n_rows) < expit(risk - 2.6), "default", "repaid")
    )


def make_policies(n_rows: int = 40_000, *, random_state: int | None = None) -> pd.DataFrame:
    """Claims are a Poisson number of gamma amounts, in proportion to the years insured.

    Examples
    --------
    >>> from tabgrove.datasets import make_policies
    >>> list(make_policies(100))
    ['years', 'age', 'bonus_malus', 'area', 'claims']
    """
    rng = np.random.default_rng(random_state)
    policies = pd.DataFrame(
        {
            "years": np.minimum(rng.uniform(0.1, 2, n_rows), 1).round(2),
            "age": rng.integers(18, 80, n_rows),
            "bonus_malus": np.minimum(rng.geometric(0.2, n_rows) - 1, 22),
            "area": rng.choice(["city", "town", "country"], n_rows),
        }
    )
    frequency = (
        0.12
        * (1 + 1.5 * np.exp((18 - policies["age"]) / 8))
        * 1.06 ** policies["bonus_malus"]
        * policies["area"].map({"city": 1.3, "town": 1.0, "country": 0.75})
    )
    n_claims = rng.poisson(frequency * policies["years"])
    return policies.assign(claims=rng.gamma(2 * n_claims, 600).round())


def make_payments(n_rows: int = 20_000, *, random_state: int | None = None) -> pd.DataFrame:
    """Card payments, of which about one in fifty has the "status" of "fraud".

    Examples
    --------
    >>> from tabgrove.datasets import make_payments
    >>> list(make_payments(100))
    ['amount', 'distance', 'recent_payments', 'card_age', 'channel', 'status']
    """
    rng = np.random.default_rng(random_state)
    is_fraud = rng.random(n_rows) < 0.02
    is_online = rng.random(n_rows) < np.where(is_fraud, 0.8, 0.3)
    columns = {
        "amount": rng.lognormal(3.4 + 1.1 * is_fraud, 0.9).round(2),
        "distance": rng.lognormal(2 + 2.2 * is_fraud, 1.1).round(1),
        "recent_payments": rng.poisson(1.5 + 2 * is_fraud),
        "card_age": rng.exponential(np.where(is_fraud, 400, 700)).round(),
        "channel": np.where(
            is_online, "online", rng.choice(["shop", "phone"], n_rows, p=[0.9, 0.1])
        ),
    }
    return pd.DataFrame(columns | {"status": np.where(is_fraud, "fraud", "ok")})


def make_sales(
    n_shops: int = 20, n_months: int = 60, *, random_state: int | None = None
) -> pd.DataFrame:
    """Each shop has its own level. All share a season, a slow rise, and a gain from promotions.

    Examples
    --------
    >>> from tabgrove.datasets import make_sales
    >>> sales = make_sales(n_shops=2, n_months=12)
    >>> len(sales), list(sales)
    (24, ['month', 'shop', 'promotion', 'sales'])
    """
    rng = np.random.default_rng(random_state)
    month, shop = np.divmod(np.arange(n_months * n_shops), n_shops)
    is_promoted = rng.random(len(shop)) < 0.2
    season = 0.2 * np.sin(month * np.pi / 6) + 0.4 * (month % 12 == 11)
    level = rng.normal(6, 0.4, n_shops)[shop] + season + 0.002 * month + 0.25 * is_promoted
    return pd.DataFrame(
        {
            "month": pd.date_range("2021-01-01", periods=n_months, freq="MS")[month],
            "shop": [f"shop {number + 1}" for number in shop],
            "promotion": is_promoted,
            "sales": rng.poisson(np.exp(level + rng.normal(0, 0.04, len(shop)))),
        }
    )
