"""The same agent under each policy, on seeded scenarios. `docs/reference/bench.md` describes it."""
