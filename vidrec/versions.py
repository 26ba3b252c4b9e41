"""The versions of the program, of its files, and of each kind of result."""

__version__ = "0.2.0"
FORMAT_VERSION = 2  # applies to every stored file but params.yaml, which has its own `version`
# Increment a version when that algorithm's results change, to invalidate its cache entries.
ALGORITHMS = {"frames": 1, "flow": 1, "features": 1, "finetune": 1, "head": 1}


def get_provenance(model_id: str) -> dict[str, str]:
    """Return the keys or columns by which a result names its model and this program's version."""
    return {"model": model_id, "vidrec_version": __version__}


def format_provenance(model_id: str) -> str:
    return f"{model_id}, vidrec {__version__}"
