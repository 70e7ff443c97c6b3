"""The error model, its likelihood and priors, and the predictive distribution."""
