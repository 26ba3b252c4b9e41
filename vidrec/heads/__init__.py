"""Networks that map features to class scores. `HEADS` in settings/registry.py lists them."""
