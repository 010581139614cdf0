"""Each row of docs/performance.md beside its peer. `scripts/benchmark` runs them."""
