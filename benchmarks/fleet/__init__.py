"""What a fleet of exporters costs a real Prometheus, and how quick the Fleet dashboard and the rules are on it."""
