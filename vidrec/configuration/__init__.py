"""Creating and updating a workspace: recipes, params.yaml, and its DVC pipeline."""
