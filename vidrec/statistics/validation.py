"""The stored validation result of a behaviour. `interval_fitting` computes it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

# How plots and the terminal mark a behaviour, by status.
STATUS_SUFFIXES = {"failed": " (failed validation)", "untested": " (not validated)"}

type ValidationStatus = Literal["passed", "failed", "untested"]


class BehaviourValidation(BaseModel):
    """The status and interval parameters of one behaviour, as stored in model.json."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    status: ValidationStatus
    prevalence: float  # its mean fraction of the time
    # Half-widths, relative to the scale. None if there were too few errors to give one.
    detected_margin: float | None
    undetected_margin: float | None

    def get_margin(self, seconds: float) -> float | None:
        return self.detected_margin if seconds > 0 else self.undetected_margin

    def predict_interval(
        self, seconds: float, recording_seconds: float, uncertain_seconds: float = 0.0
    ) -> tuple[float, float]:
        """Return the 90% interval of the true seconds. Any uncertain time may be this behaviour."""
        margin = self.get_margin(seconds)
        if margin is None:
            return 0.0, round(recording_seconds, 3)
        half_width = margin * (seconds + self.prevalence * recording_seconds)
        high = min(recording_seconds, seconds + half_width + uncertain_seconds)
        return round(max(0.0, seconds - half_width), 3), round(max(seconds, high), 3)


def mark_behaviour(name: str, status: str | None) -> str:
    return name + STATUS_SUFFIXES.get(status or "", "")
