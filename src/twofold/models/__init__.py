"""The papers' backbones as plain modules, with the methods' places declared beside them."""
