"""What to write with `rng` for the draws of Python's `random` and of NumPy's old `np.random`, whose rules differ."""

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
