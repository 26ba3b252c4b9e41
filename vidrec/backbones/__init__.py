"""Networks that encode snippets as features. `vidrec.settings.registry` lists them."""
