"""What to write in place of a call that does not compile, or of a draw that `rng` does not have."""

OF_PYTHON = {
    "randint": "random.randint(a, b) includes b: write rng.integers(a, b + 1)",
    "randrange": "For random.randrange(a, b), write rng.integers(a, b)",
    "getrandbits": "For random.getrandbits(k), write rng.integers(2**k)",
    "choice": "For random.choice(items), write items[rng.choice(len(items))]",
    "choices": "random.choices(items, w, k=k) takes any weights: write rng.choice(items, k, p=np.divide(w, sum(w)))",
    "sample": "For random.sample(items, k), write rng.choice(items, k, replace=False)",
    "gauss": "For random.gauss(mu, sigma), write rng.normal(mu, sigma)",
    "normalvariate": "For random.normalvariate(mu, sigma), write rng.normal(mu, sigma)",
    "lognormvariate": "For random.lognormvariate(mu, sigma), write rng.lognormal(mu, sigma)",
    "expovariate": "random.expovariate(rate) takes a rate, not a mean: write rng.exponential(1 / rate)",
    "triangular": "random.triangular(low, high, mode) takes the mode last: write rng.triangular(low, mode, high)",
    "betavariate": "For random.betavariate(a, b), write rng.beta(a, b)",
    "gammavariate": "For random.gammavariate(shape, scale), write rng.gamma(shape, scale)",
    "binomialvariate": "For random.binomialvariate(n, p), write rng.binomial(n, p)",
    "paretovariate": "random.paretovariate(a) starts at 1: write 1 + rng.pareto(a)",
    "weibullvariate": "For random.weibullvariate(scale, shape), write scale * rng.weibull(shape)",
}
OF_NUMPY = {
    "randint": "np.random.randint(a, b) leaves b out: write rng.integers(a, b)",
    "random_integers": "np.random.random_integers(a, b) includes b: write rng.integers(a, b + 1)",
    "rand": "For np.random.rand(m, n), write rng.random((m, n))",
    "randn": "For np.random.randn(m, n), write rng.standard_normal((m, n))",
    **{name: f"For np.random.{name}(size), write rng.random(size)" for name in ("random_sample", "sample", "ranf")},
}
OF_OTHERS = {
    "bernoulli": "For an event of chance p, write rng.random() < p",
    "categorical": "For an index by its chances, write rng.choice(len(p), p=p)",
    "erlang": "For the sum of k exponential times of one mean, write rng.gamma(k, mean)",
    "seed": "mcdist seeds each episode itself: give the run a seed instead",
}

# For functions that do not compile, by their names.
_BY_COUNTS = "For numbers below n, np.bincount(items, minlength=n) counts each"
_BY_ERF = "For the normal distribution, write 0.5 * (1 + math.erf(x / math.sqrt(2)))"
OF_FUNCTIONS = {
    "Counter": f"{_BY_COUNTS}. Otherwise give a dict all its keys at first",
    "unique": _BY_COUNTS,
    "defaultdict": "Give a dict all its keys at first: {key: 0 for key in KEYS}",
    "add": "For a set of numbers below n, keep n flags: seen[item] = True",
    "cdf": _BY_ERF,
    "ndtr": _BY_ERF,
    "erfc": "Write 1 - math.erf(x)",
    "gamma": "Write math.exp(math.lgamma(x))",
    "expit": "Write 1 / (1 + np.exp(-x))",
    "rvs": "Draw from rng, as in rng.gamma(shape, scale)",
    "fsum": "Write sum",
    **dict.fromkeys(("mean", "fmean"), "Write np.mean"),
    **dict.fromkeys(("percentile", "quantile"), "Take an item of np.sort(items)"),
    "insort": "Write items.append(item), and then items.sort()",
    "print": "Return what you want to see in step's dict of outputs",
    "super": "Call the base class by its name: Base.method(self)",
}


def instead_of(name: str) -> str:
    """The way out of a call that does not compile."""
    form = OF_FUNCTIONS.get(name, "Work it out beforehand, or write it with loops, `math` and NumPy's common functions")
    return f"{form}. Or give the Simulator compile=False to run it as plain Python."


def instead_of_draw(name: str, is_pythons: bool) -> str:
    """The way out of a draw from another generator."""
    advice = (OF_PYTHON if is_pythons else OF_NUMPY).get(name) or OF_OTHERS.get(name)
    return f"Draw only from rng. {advice}." if advice else "Draw only from rng, which has NumPy's draws."
