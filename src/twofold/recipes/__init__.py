"""A run's typed settings, the papers' recipes, and the choice that `auto` makes."""
