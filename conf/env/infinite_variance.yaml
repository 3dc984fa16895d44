name: infinite_variance
