"""What every model that iterates a step shares: the step as a function, its rollout, and its moments."""
