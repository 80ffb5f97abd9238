"""A frozen network's features, their cache, and the linear heads that are fitted to them."""
