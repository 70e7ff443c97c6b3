"""What a predictive model says of new rows: quantities, their limits, and forecasts."""
