"""The real core on a virtual clock, beside other orders of work and the optimum."""
