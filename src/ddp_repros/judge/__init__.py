"""From an observation to a verdict. Pure: it knows neither the launcher nor the record."""
