"""Seeded random models with branches, narrow weights, symbolic shapes and KV caches."""
