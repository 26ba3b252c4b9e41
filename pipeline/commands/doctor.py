"""The `doctor` command."""

import json
from typing import Annotated, Any

from typer import Exit, Option


def _format_backend(result: dict[str, Any]) -> str:
    from vidrec.diagnostics import TEST_FRAME_SIZE

    if "why" in result:
        return f"{result['state']}: {result['why']}"
    width, height = TEST_FRAME_SIZE
    return (
        f"{result['state']}: endpoint error {result['error_px']} px on a drawn pair; "
        f"{result['pairs_per_second']:,} pairs/s at {width}×{height}"
    )


def _format_diagnostics(diagnostics: dict[str, Any]) -> str:
    versions = [
        f"{package} {version or 'absent'}" for package, version in diagnostics["versions"].items()
    ]
    cpu = diagnostics["cpu"]
    text_by_title = {
        "versions": ", ".join(versions),
        "system": f"{diagnostics['system']}; {cpu['threads']} threads, {cpu['instructions']}",
        "GPUs": "; ".join(diagnostics["gpus"]) or "none usable",
        "networks": "on {device}, in {precision}".format(**diagnostics["networks"]),
        "flow": "on {device}, with {backend}".format(**diagnostics["flow"]),
    }
    for name, result in diagnostics["backends"].items():
        text_by_title[f"  {name}"] = _format_backend(result)
    text_by_title["advice"] = "; ".join(diagnostics["advice"]) or "nothing to install"
    return "\n".join(f"{title:10}{text}" for title, text in text_by_title.items())


def doctor(*, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Show versions and devices, and test each flow back end. Include it in a bug report."""
    from vidrec.diagnostics import collect_diagnostics

    diagnostics = collect_diagnostics()
    print(json.dumps(diagnostics, indent=2) if as_json else _format_diagnostics(diagnostics))
    if any(result["state"] == "broken" for result in diagnostics["backends"].values()):
        raise Exit(1)
