"""The public functions behind the commands. Each strings the other packages together."""
