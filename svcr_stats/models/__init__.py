"""The two records that every fit makes: a predictive model and a coefficient table."""
