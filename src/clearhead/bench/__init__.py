"""The same agent under each policy, on seeded scenarios. `docs/bench.md` describes it."""
