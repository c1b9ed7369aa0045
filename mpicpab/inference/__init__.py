"""The statistical model, its optimisers and samplers, and the posterior."""
