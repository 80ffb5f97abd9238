"""The one training loop, and what it needs: hardware, compilation and the run folder."""
