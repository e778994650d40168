"""Disease surveys: visits, incidence and severity."""
